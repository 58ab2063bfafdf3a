"""Regenerate every picture in this folder: python docs/pictures/make.py [folder [suffix]]"""

import io
import runpy
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image
from selenium.webdriver import Keys
from sklearn.datasets import load_digits

import tinygrad_lite as tl
from tinygrad_lite import nn

HERE = Path(__file__).resolve().parent
chromium = runpy.run_path(str(HERE.parents[1] / "tests" / "views" / "browser.py"))["chromium"]


def example(name: str) -> dict:
    return runpy.run_path(str(HERE.parents[1] / "examples" / f"{name}.py"))


def xor(path: Path) -> None:
    module = example("xor")
    module["draw"](module["train"](jit=False), path)
    path.with_suffix(".html").unlink()


def fit(path: Path) -> None:
    module = example("regression")
    x, y = module["noisy_line"]()
    module["plot"](x, y, *module["fit"](x, y, jit=False), path.with_suffix(".png"))


def line(path: Path) -> None:
    a, b = tl.Value(2.0), tl.Value(1.0)
    x, y = tl.Value(3.0, requires_grad=False), tl.Value(10.0, requires_grad=False)
    f = a * x + b
    L = (y - f) ** 2
    L.backward()
    tl.draw(L, path, names=locals())
    tl.draw(L, path.with_stem("line-every-op"), names=locals(), every_op=True)


def mlp(path: Path) -> None:
    tl.seed(0)
    model = tl.nn.Sequential(tl.nn.Linear(4, 16), tl.nn.Tanh(), tl.nn.Linear(16, 3))
    random = np.random.default_rng(0)
    x = tl.Value(random.normal(size=(32, 4)), name="x", requires_grad=False)
    scores = model(x)
    loss = tl.nn.mse_loss(scores, np.zeros((32, 3)))
    loss.backward()
    tl.draw(loss, path, names=locals())


def new_op(path: Path) -> None:
    inverse = tl.primitive(np.linalg.inv, lambda g, y, a: -y.T @ g @ y.T, name="inverse")
    A, b = tl.Value([[2.0, 1.0], [0.0, 4.0]]), tl.Value([1.0, 2.0])
    x = inverse(A) @ b
    energy = np.sum(x**2)
    energy.backward()
    tl.draw(energy, path, names=locals())


def nan(path: Path) -> None:
    p, q = tl.Value([1.0, 2.0]), tl.Value([1.0, 2.0])
    d = p - q
    distance = np.sqrt(np.sum(d * d))
    loss = 3 * distance
    loss.backward()
    tl.draw(loss, path, names=locals())


def neurons(path: Path) -> None:
    random = np.random.default_rng(1)

    class Neuron:
        def __init__(self, inputs: int) -> None:
            self.b, *self.w = map(tl.Value, random.uniform(-1, 1, inputs + 1))

        @tl.group("Neuron")
        def __call__(self, x: list) -> tl.Value:
            return np.tanh(sum((w * a for w, a in zip(self.w, x, strict=True)), self.b))

    h = x = [tl.Value(number, requires_grad=False) for number in (0.5, 0.3, -1.0)]
    for width in (4, 4, 1):
        with tl.group("Layer"):
            h = [Neuron(len(h))(h) for _ in range(width)]
    loss = (h[0] - 1) ** 2
    loss.backward()
    tl.draw(loss, path, names={"x": x, "output": h[0], "loss": loss})


def matrices(path: Path) -> None:
    xor = example("xor")
    start, samples = np.array(xor["START"]), np.array(xor["SAMPLES"])
    W1, W2, W3 = (tl.Value(w.reshape(-1, 2).T) for w in np.split(start, [4, 8]))
    X = tl.Value(samples[:, :2], name="X", requires_grad=False)
    Z1 = X @ W1
    H1 = tl.sigmoid(Z1)
    H2 = tl.sigmoid(H1 @ W2)
    Y = tl.sigmoid(H2 @ W3)
    L = 0.5 * np.sum((samples[:, 2:] - Y) ** 2)
    L.backward()
    tl.draw(L, path, names=locals())


def cnn(path: Path) -> None:
    tl.seed(0)
    digits = load_digits()
    images = tl.Value(digits.images[:8, None] / 16, name="images", requires_grad=False)
    model = nn.Sequential(
        *(nn.Conv2d(1, 6, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(6, 16, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 10)),
    )
    loss = nn.cross_entropy(model(images), digits.target[:8])
    loss.backward()
    tl.draw(loss, path, names=locals())


def attention(path: Path) -> None:
    q, k, v = map(tl.Value, np.random.default_rng(0).normal(size=(3, 12, 8)))
    scores = q @ k.T / np.sqrt(8) + np.triu(np.full((12, 12), -np.inf), 1)
    weights = tl.softmax(scores)
    output = weights @ v
    loss = np.mean(output**2)
    loss.backward()
    tl.draw(loss, path, names=locals())


def transformer(path: Path) -> None:
    tl.seed(0)
    module = example("transformer")
    model = module["Transformer"](60)
    model.blocks = nn.Sequential(*(module["Block"]() for _ in range(24)))
    loss = model.loss(np.random.default_rng(0).integers(0, 60, (16, 33)))
    loss.backward(retain_graph=True)
    tl.draw(loss, path, names=locals())


def rnn(path: Path) -> None:
    random = np.random.default_rng(0)
    W, U = tl.Value(random.normal(0, 0.15, (16, 16))), tl.Value(random.normal(0, 0.5, (4, 16)))
    h = np.zeros((8, 16))
    for x in random.normal(size=(25, 8, 4)):
        h = np.tanh(h @ W + x @ U)
    loss = np.mean((h - 1) ** 2)
    loss.backward()
    tl.draw(loss, path, names=locals())


def animation(path: Path) -> None:
    """The XOR page's backward pass, before training, when the gradients are easier to read."""
    module, frames = example("xor"), []
    weights = [tl.Value(start, name=f"w{k}") for k, start in enumerate(module["START"])]
    with tempfile.TemporaryDirectory() as folder, chromium() as browser:
        module["draw"](weights, Path(folder, "xor.svg"))
        screen = {"width": 1100, "height": 520, "deviceScaleFactor": 1, "mobile": False}
        browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
        browser.get(Path(folder, "xor.html").as_uri())
        browser.execute_script("document.body.style.fontSize = '15px'")
        body = browser.find_element("tag name", "body")
        while body.get_attribute("data-phase") != "done":
            body.send_keys(Keys.RIGHT)
            if body.get_attribute("data-phase") != "forward":
                frames.append(Image.open(io.BytesIO(browser.get_screenshot_as_png())))
    palette = frames[len(frames) // 2].convert("RGB").quantize(128, Image.Quantize.FASTOCTREE)
    first, *rest = (f.convert("RGB").quantize(palette=palette, dither=0) for f in frames)
    first.save(path.with_name("xor.gif"), append_images=rest, duration=900, loop=0)


def main(folder: str | Path = HERE, suffix: str = ".svg") -> None:
    stills = xor, fit, line, mlp, new_op, nan, neurons, matrices, cnn, attention, transformer, rnn
    for make in (*stills, animation):
        path = Path(folder, make.__name__.replace("_", "-") + suffix)
        make(path)
    print(f"Wrote the pictures to {folder}")


if __name__ == "__main__":
    main(*sys.argv[1:])
