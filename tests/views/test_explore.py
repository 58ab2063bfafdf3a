"""The page, driven in a headless browser as a reader would drive it."""

import re
import runpy
import shutil
from pathlib import Path

import numpy as np
import pytest
from selenium.webdriver import ActionChains, Keys

import tinygrad_lite as tl
from tests.views.browser import chromium

XOR = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "xor.py"))
# Presses → until the last step, and returns what each step said.
WALK = """
const all = (selector, root = document) => [...root.querySelectorAll(selector)];
const texts = (...args) => all(...args).map((element) => element.textContent);
const steps = [];
for (let k = 0; k <= document.getElementById("slider").max; k++) {
  steps.push({
    phase: texts(".phase")[0], heading: texts(".heading")[0], lit: texts(".card.lit .title"),
    rows: all("#working tr").map((row) => texts("td", row)).filter((row) => row.length),
    sums: texts(".sum"), shown: texts(".card .gradient:not(.later)"),
  });
  document.dispatchEvent(new KeyboardEvent("keydown", { key: "ArrowRight" }));
}
return steps;
"""


@pytest.fixture(scope="module")
def browser():
    if not (shutil.which("chromium") and shutil.which("chromedriver")):
        pytest.skip("no chromium and chromedriver")
    with chromium() as session:
        yield session


@pytest.fixture
def show(browser, tmp_path):
    def show(value, names=None):
        tl.explore(value, tmp_path / "page.html", names)
        browser.get((tmp_path / "page.html").as_uri())
        return browser

    yield show
    assert browser.get_log("browser") == []


def find(page, selector):
    return page.find_element("css selector", selector)


def card(page, title):
    return page.find_element("xpath", f"//*[@class='title'][.='{title}']")


def xor():
    w = [tl.Value(start, name=f"w{k}") for k, start in enumerate(XOR["START"])]
    h0, h1, h2, h3, output = XOR["net"](w, 1.0, 0.5)
    loss = 0.5 * (1 - output) ** 2
    return loss, w, locals()


def matrices():
    x, random = np.array([[0.0, 1.0], [1.0, 1.0], [1.0, 0.0]]), np.random.default_rng(0)
    w = [tl.Value(random.normal(size=s), name=f"w{k}") for k, s in enumerate([(2, 4), 4, (4, 1)])]
    h = np.tanh(x @ w[0] + w[1])
    loss = np.mean((h @ w[2] - 1) ** 2) + np.sum(h)
    return loss, w, locals()


@pytest.mark.parametrize("net", [xor, matrices])
def test_each_step_says_what_explain_says_and_the_last_is_the_gradient(show, net, capsys):
    loss, weights, names = net()
    steps = show(loss, names).execute_script(WALK)
    assert all(w.grad is None for w in weights)
    assert re.fullmatch("S(F+)BB+D", "".join(step["phase"][0] for step in steps))
    assert all(len(step["lit"]) == 1 for step in steps[1:-1])

    def unnumbered(*texts):  # the two number the unnamed steps differently
        return tuple(re.sub(r"\bv\d+", "v", text) for text in texts)

    for w in weights:
        tl.explain(loss, w, names=names, limit=100)
    printed = [re.split(" {3,}", line.strip()) for line in capsys.readouterr().out.splitlines()]
    products = {row[3] for row in printed if len(row) == 4 and row[0] != "step"}
    assert {row[2] for step in steps for row in step["rows"] if len(row) == 3} == products
    sums = {unnumbered(*row) for row in printed if "paths meet" in row[0]}
    assert sums and {unnumbered(text) for step in steps for text in step["sums"]} == sums

    loss.backward()
    totals = dict(total.split(" = ") for (total,) in steps[-1]["rows"])
    for w in weights:
        shown = re.findall(r"-?[\d.]+(?:e-?\d+)?", totals[f"∂loss/∂{w.name}"].split(":")[-1])
        expected = np.ravel(w.grad) if w.size <= 6 else [w.grad.min(), w.grad.max()]
        np.testing.assert_allclose(np.array(shown, float), expected, rtol=5e-4)


def test_a_card_shows_its_gradient_adding_up(show):
    x = tl.Value(3.0)
    a, b = x * 2, x * 5
    y = a + b
    steps = show(y, locals()).execute_script(WALK)
    assert [step["shown"] for step in steps[3:]] == [
        [],
        ["∂ 1"],
        ["∂ 1", "∂ 1", "∂ 1"],
        ["∂ 5 + …", "∂ 1", "∂ 1", "∂ 1"],
        *[["∂ 7", "∂ 1", "∂ 1", "∂ 1"]] * 2,
    ]
    assert steps[1]["rows"] == [["a = 3·2 = 6"]]
    assert steps[-2]["sums"] == ["2 paths meet at x: ∂y/∂x = 5 + 2 = 7"]


def test_buttons_keys_slider_and_mouse(show):
    loss, _, names = matrices()
    page = show(loss, names)

    def position():
        return int(find(page, "#count").text.split()[0])

    find(page, "#next").click()
    ActionChains(page).send_keys(Keys.RIGHT, Keys.RIGHT, Keys.RIGHT, Keys.LEFT).perform()
    find(page, "#back").click()
    assert position() == 2
    find(page, "#slider").click()  # in its middle
    assert abs(position() - int(find(page, "#slider").get_attribute("max")) / 2) <= 1

    before = card(page, "h").rect
    drag = ActionChains(page, duration=0).click_and_hold(card(page, "h")).move_by_offset(40, 20)
    drag.release().perform()
    assert card(page, "h").rect["x"] == pytest.approx(before["x"] + 40, abs=1)
    assert not find(page, "#details").is_displayed()
    scale = page.execute_script("return camera.scale")
    find(page, "#zoom-out").click()
    assert page.execute_script("return camera.scale") < scale

    card(page, "w1").click()
    first_row = find(page, "#details tr").text
    assert first_row.split() == [f"{x:.4g}" for x in names["w"][1].data]


def test_a_layer_is_one_step_and_opens_at_the_same_moment(show):
    model = tl.nn.Sequential(tl.nn.Linear(2, 3), tl.nn.Tanh())
    total = model(np.ones((1, 2))).sum()
    page = show(total, locals())
    steps = page.execute_script(WALK)
    assert [step["heading"] for step in steps[1:3]] == ["layer 0: Linear", "layer 1: Tanh"]
    card(page, "Linear").click()
    assert find(page, ".phase").text == "Done"
    inside = [[cell.text] for cell in page.find_elements("css selector", "#working td")]
    assert len(inside) == 2 and inside == steps[-1]["rows"]
    card(page, "0.bias").click()
    ActionChains(page).send_keys(Keys.ESCAPE, Keys.ESCAPE).perform()
    card(page, "total").click()
    assert find(page, "#details code").text == "total = model(np.ones((1, 2))).sum()"


def test_two_pages_in_one_notebook_do_not_interfere(browser, tmp_path):
    outputs = [tl.explore(loss, names=names)._repr_html_() for loss, _, names in (xor(), xor())]
    (tmp_path / "notebook.html").write_text("<meta charset=utf-8>" + "".join(outputs), "utf-8")
    browser.get((tmp_path / "notebook.html").as_uri())
    counts = []
    for frame, presses in ((0, 3), (1, 1), (0, 0)):
        browser.switch_to.frame(frame)
        for _ in range(presses):
            find(browser, "#next").send_keys(Keys.RIGHT)
        counts.append(find(browser, "#count").text.split()[0])
        browser.switch_to.default_content()
    assert counts == ["3", "1", "3"]
    assert browser.get_log("browser") == []


def test_names_stay_text(show):
    names = ["</script><b>x", "<!--<script>", "$data ${x}", '"><img src=a>', "a\\", "\ud800"]
    page = show(sum(tl.Value(1.0, name=name) for name in names))
    steps = page.execute_script(WALK)
    assert all([f"∂L/∂“{name}” = 1"] in steps[-1]["rows"] for name in names[:-1])
    assert page.find_elements("css selector", "b, img") == []


def test_a_huge_graph_makes_a_small_page_whose_run_opens(show):
    x = y = tl.Value(1.0, name="x")
    for _ in range(3000):
        y = y + x
    page = show(y)
    assert page.execute_script(WALK)[-1]["rows"] == [["∂L/∂x = 3001"]]
    card(page, "add × 3,000").click()
    assert "add × 3,000" in find(page, "#path").text
    assert len(page.find_elements("css selector", "*")) < 1000


def test_the_xor_page_is_small_and_refers_to_nothing_else():
    loss, _, names = xor()
    text = tl.explore(loss, names=names).html
    assert len(text.encode()) < 200_000
    assert re.findall(r'(?:src|href)="([^"]*)"', text) == ["data:,"]


def test_an_array_has_a_backward_pass_once_it_has_had_one():
    y = tl.Value([1.0, 2.0]) * 3
    assert '"backward"' not in tl.explore(y).html.split('id="data"')[1].split("</script>")[0]
    y.backward(np.array([1.0, 10.0]))
    assert "[3, 30]" in tl.explore(y).html


def test_a_path_that_is_not_html_is_refused(tmp_path):
    with pytest.raises(ValueError, match="end it in .html"):
        tl.explore(tl.Value(1.0), tmp_path / "page.svg")
