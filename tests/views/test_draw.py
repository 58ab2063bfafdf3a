import re
import shutil
import subprocess
import sys
from xml.etree import ElementTree

import graphviz
import numpy as np
import pytest

import tinygrad_lite as tl
from tinygrad_lite.views.scene import RED

SVG = "{http://www.w3.org/2000/svg}"


@pytest.fixture(params=["bundled", "system"])
def renderer(request, monkeypatch):
    if request.param == "bundled":
        monkeypatch.setenv("PATH", "")
    elif not shutil.which("dot"):
        pytest.skip("no dot program")


def rendered(picture):
    return ElementTree.fromstring(picture.pipe("svg"))


def parts(picture, kind):
    return [g for g in rendered(picture).iter(SVG + "g") if g.get("class") == kind]


def cards(picture):
    """Each card's lines of text, by its first line."""
    lines = [[text.text for text in g.iter(SVG + "text")] for g in parts(picture, "node")]
    return {first: rest for first, *rest in lines}


def named(**numbers):
    return [tl.Value(x, name=name) for name, x in numbers.items()]


def line():
    a, b = named(a=2.0, b=1.0)
    x = tl.Value(3.0, name="x", requires_grad=False)
    f = a * x + b
    loss = (10 - f) ** 2
    f.name, loss.name = "f", "L"
    return a, loss


def test_unnamed_steps_fold_into_formulas_with_the_weight_on_its_edge(renderer):
    _, loss = line()
    loss.backward()
    assert cards(tl.draw(loss)) == {
        "x": ["3"],
        "a = 2": ["∂ -18"],
        "f": ["a·x + b", "7", "∂ -6", "b = 1", "∂ -6"],
        "L": ["(10 − f)²", "9", "∂ 1"],
    }


def test_every_op_on_request_or_when_nothing_is_named():
    assert set(cards(tl.draw(line()[1], every_op=True))) == {"a", "b", "x", "v1", "f", "v2", "L"}
    assert cards(tl.draw(np.exp(tl.Value(0.0) * 2))) == {
        "v1": ["0"],
        "v2": ["v1·2", "0"],
        "v3": ["exp(v2)", "1"],
    }


def test_drawing_changes_nothing_and_shows_the_numbers_that_were_used():
    a, loss = line()
    tl.draw(loss)
    assert a.grad is None
    loss.backward()
    before = tl.draw(loss).source
    a.data = 50.0
    assert tl.draw(loss).source == before
    assert a.grad == -18


def test_names_come_from_variables_lists_and_dicts_and_are_not_kept():
    w, p = [tl.Value(1.0), tl.Value(2.0)], {"k": tl.Value(3.0)}
    first = w[0]
    _1 = y = first - w[1] / p["k"]
    assert cards(tl.draw(y, names=locals()))["y"][0] == "first − w[1] / p[k]"
    assert y.name is None


@pytest.mark.parametrize(
    "f, text",
    [
        (lambda a, b: b - a, "b − a"),
        (lambda a, b: a - (b - a), "a − (b − a)"),
        (lambda a, b: a / (b * a), "a / (b·a)"),
        (lambda a, b: (a + b) * a, "(a + b)·a"),
        (lambda a, b: 2 / b**a, "2 / b^a"),
        (lambda a, b: (a**b) ** 2, "(a^b)²"),
        (lambda a, b: (-a) ** 2 - -(b**2), "(−a)² − −b²"),
        (lambda a, b: b @ a.T, "b @ aᵀ"),
        (lambda a, b: a[:1, 1] * -2, "a[:1, 1]·(-2)"),
        (lambda a, b: a.sum(axis=0), "sum(a, axis=-2)"),
    ],
)
def test_formulas_keep_the_order_of_operands(f, text):
    y = f(*named(a=np.ones((2, 2)), b=np.ones((2, 2))))
    assert cards(tl.draw(y, names={"y": y}))["y"][0] == text


def test_tensors_show_a_summary_and_tiny_ones_their_entries():
    big, tiny = named(big=np.arange(12.0).reshape(4, 3), tiny=[1.0, 2.0, 3.5])
    shown = cards(tl.draw([big * tiny, tl.Value(np.zeros(0), name="empty")]))
    assert shown["big"] == ["shape 4×3", "0 … 11"]
    assert shown["tiny"] == ["shape 3", "[1, 2, 3.5]"]
    assert shown["empty"] == ["shape 0", "[]"]


def test_a_tensor_that_was_added_to_in_place_can_be_drawn():
    (x,) = named(x=[1.0, 2.0])
    y = x * 2
    y.name = "doubled"
    y += x
    assert cards(tl.draw(y))["doubled"] == ["x·2 + x", "shape 2", "[3, 6]"]


def test_edges_are_as_thick_as_their_own_share_of_the_gradient():
    (x,) = named(x=1.0)
    small, large = x * 0.01, x * 5
    (small + large).backward()
    source = tl.draw([small, large], names=locals()).source
    thin, thick = map(float, re.findall(r"n0 -> n\d .*penwidth=([\d.]+)", source))
    assert thick > 2 * thin


def test_a_users_op_is_shown_by_name():
    scale = tl.elementwise(lambda x, by: x * by, lambda g, y, x, by: g * by, name="add")
    y = scale(*named(x=2.0), by=3)
    y.backward()
    assert cards(tl.draw(y))["v1"] == ["add(x, by=3)", "6", "∂ 1"]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    "f, origin, alarm",
    [
        (lambda x: np.log(x - 1) * 2 + 1, "log(x − 1)", "NaN begins here"),
        (lambda x: np.exp(x + 900) + 1, "exp(x + 900)", "inf begins here"),
        (lambda x: np.sqrt(x * x) + 1, "sqrt(x·x)", "inf gradient begins here"),
        (lambda x: x + tl.Value(np.nan), "NaN", "NaN begins here"),
    ],
)
def test_red_marks_where_trouble_began(f, origin, alarm):
    y = f(*named(x=0.0))
    y.backward()
    marked = [lines for lines in cards(tl.draw(y)).values() if "begins" in lines[-1]]
    assert [(lines[0], lines[-1]) for lines in marked] == [(origin, alarm)]
    assert RED in tl.draw(y).source


def test_nothing_is_red_when_the_nan_gradient_is_unused():
    (x,) = named(x=[0.0, 4.0])
    y = np.sqrt(x)[1]
    y.backward()
    assert RED not in tl.draw(y).source
    assert RED not in tl.draw(y, every_op=True).source


AWKWARD = ['<b>&"x"', r"a|{b}\N", "θ₁", "a\\", "&amp;", "&#65;", "]]>", "n0:w -> n1", "<", "2"]


@pytest.mark.parametrize("name", AWKWARD)
def test_names_appear_as_typed_and_change_nothing(renderer, name):
    y = np.exp(tl.Value(0.0, name=name))
    picture = tl.draw(y)
    inner = name if name == "θ₁" else f"“{name}”"
    assert cards(picture) == {name: ["0"], "v1": [f"exp({inner})", "1"]}
    assert len(parts(picture, "edge")) == 1


def test_the_caption_has_no_empty_line_which_can_crash_graphviz():
    _, loss = line()
    loss.backward()
    caption = re.search(r'label="(.*is the gradient.*)"', tl.draw(loss).source)[1]
    assert "" not in caption.split(r"\n")


def test_control_characters_are_spelt_out(renderer):
    assert list(cards(tl.draw(tl.Value(1.0, name="a\n\0b")))) == [r"a\n\x00b"]


@pytest.mark.parametrize("name", [None, "x"])
def test_a_deep_chain_is_rolled_up(name):
    x = y = tl.Value(1.0, name=name)
    for _ in range(20_000):
        y = y + x
    y.backward()
    picture = tl.draw(y)
    assert float(rendered(picture).get("width")[:-2]) < 1200
    assert "add × 20,000" in cards(picture)


def test_a_wide_sum_counts_its_terms():
    terms = [tl.Value(1.0, name=f"t{k}") for k in range(5000)]
    assert cards(tl.draw(sum(terms))) == {"add × 5,000": ["5000", "5,000 parameters"]}


def test_many_values_are_cut_at_the_limit():
    picture = tl.draw([tl.Value(k) for k in range(100)], limit=5)
    assert len(cards(picture)) == 5 and "95 more Values" in picture.source


def test_a_tangle_is_shown_by_its_ends_unless_the_limit_is_raised():
    random, steps = np.random.default_rng(0), [tl.Value(0.5)]
    for _ in range(80):
        combine = random.choice([np.add, np.multiply, np.subtract])
        steps.append(combine(np.sin(steps[-1]), steps[random.integers(len(steps))]))
    shown = cards(tl.draw(steps[-1], names={"s": steps}))
    (gap,) = (title for title in shown if title.endswith(" cards left out"))
    assert {"s[0]", "s[1]", "s[80]"} < set(shown)
    assert int(gap.split()[0]) + len(shown) - 1 == 81
    assert len(cards(tl.draw(steps[-1], names={"s": steps}, limit=600))) == 81


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_folding_keeps_the_place_where_a_nan_began():
    y = tl.Value(1.0)
    for k in range(400):
        y = np.log(-y) if k == 200 else y + 1
    assert "NaN begins here" in tl.draw(y).source


def test_the_same_graph_gives_the_same_text_in_any_process():
    script = (
        "import tinygrad_lite as tl; w = [tl.Value(k, name=f'w{k}') for k in range(200)]\n"
        "y = sum(a * b for a, b in zip(w, w[1:])); y.backward()\n"
        "print(ascii(tl.draw(y).source + tl.draw(y, every_op=True, limit=999).source))"
    )
    first, second = (subprocess.check_output([sys.executable, "-c", script]) for _ in range(2))
    assert first == second


@pytest.mark.parametrize(
    "suffix, start", [("svg", b"<?xml"), ("PNG", b"\x89PNG"), ("pdf", b"%PDF"), ("dot", b"digraph")]
)
def test_the_suffix_chooses_the_format(renderer, tmp_path, suffix, start):
    picture = tl.draw(line()[1], tmp_path / f"graph.{suffix}")
    assert isinstance(picture, graphviz.Digraph)
    assert [file.read_bytes()[: len(start)] for file in tmp_path.iterdir()] == [start]


def test_graphvizs_own_render_method_works(renderer, tmp_path):
    tl.draw(line()[1]).render(tmp_path / "graph", format="png", cleanup=True)
    assert (tmp_path / "graph.png").read_bytes().startswith(b"\x89PNG")


def test_with_no_renderer_the_error_says_what_to_install(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", "")
    monkeypatch.setitem(sys.modules, "pygraphviz", None)
    with pytest.raises(ImportError, match=r"tinygrad-lite\[draw\]"):
        tl.draw(line()[1], tmp_path / "graph.svg")
    tl.draw(line()[1], tmp_path / "graph.dot")
    assert [file.name for file in tmp_path.iterdir()] == ["graph.dot"]


def test_a_renderer_that_cannot_load_names_its_libraries(monkeypatch, tmp_path):
    (tmp_path / "pygraphviz.py").write_text("raise ImportError('libX11.so.6: cannot open')")
    monkeypatch.setenv("PATH", "")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "pygraphviz", raising=False)
    with pytest.raises(ImportError, match="libX11.so.6.*apt install libx11-6"):
        tl.draw(line()[1], tmp_path / "graph.svg")


def test_a_picture_shows_inline_in_jupyter_without_dot():
    import nbclient
    import nbformat

    code = "import os, tinygrad_lite as tl\nos.environ['PATH'] = ''\ntl.draw(tl.Value(2, name='θ'))"
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(code)])
    nbclient.execute(notebook, kernel_name="python3")
    assert ">θ<" in notebook.cells[0].outputs[-1].data["image/svg+xml"]


def test_bad_arguments_are_explained(tmp_path):
    with pytest.raises(TypeError, match="needs a Value, not a float"):
        tl.draw(1.5)
    with pytest.raises(ValueError, match="at least one"):
        tl.draw([])
    with pytest.raises(ValueError, match=".svg, .png, .pdf"):
        tl.draw(tl.Value(1.0), tmp_path / "graph.txt")
    with pytest.raises(RuntimeError, match="tracing"):
        tl.vmap(tl.draw)(np.ones(3))


@pytest.mark.parametrize("view", [tl.draw, tl.formula, lambda y: tl.explain(y, y)])
def test_the_result_of_a_compiled_step_says_that_it_has_no_graph(view):
    w = tl.Value(1.0)

    @tl.jit
    def step(x):
        loss = w * x
        loss.backward()
        return loss

    step(1.0)
    with pytest.raises(RuntimeError, match="without tl.jit"):
        view(step(2.0))


def test_importing_the_package_loads_no_view():
    script = (
        "import sys, tinygrad_lite as tl; assert 'draw' in dir(tl)\n"
        "assert not {'graphviz', 'sympy', 'tinygrad_lite.views'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
