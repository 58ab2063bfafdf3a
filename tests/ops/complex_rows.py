"""The table's rows for complex numbers. Each takes real arrays, and gives real ones."""

import numpy as np


def split(z):
    return [z.real, z.imag] if np.iscomplexobj(z) else z


def add_rows(rows, each, names):
    names["split"] = split

    def complex_rows(expressions, *shapes, **options):
        for text in filter(None, map(str.strip, expressions.replace("\n", ";").split(";"))):
            rows(f"split({text.replace('Z', '(x + y * 1j)')})", *shapes, **options)

    complex_rows(
        """np.conjugate(Z) * Z ** 2; np.absolute(Z); np.sign(Z); np.angle(Z); np.angle(Z, deg=True)
        np.sqrt(Z) / np.exp(Z); np.log(Z) * np.tanh(Z); np.var(Z, 1); np.std(Z); Z @ Z.conj().T
        np.isreal(Z * MASK); np.iscomplex(Z * MASK); np.fft.fft(Z); np.fft.ifft(Z, 2, 0, "ortho")
        np.fft.fft(Z, 5, norm="forward"); np.fft.irfft(Z); np.fft.irfft(Z, 7); np.fft.hfft(Z, 3)
        np.fft.fft2(Z); np.fft.ifft2(Z, (3, 2)); np.fft.irfft2(Z); np.fft.fftn(Z, (4,), (0,))
        np.fft.ifftn(Z); np.fft.irfftn(Z, (3, -1), (1, 0), "forward")""",
        (2, 3),
        (2, 3),
    )
    complex_rows(
        """np.angle(x); np.real_if_close(x); np.fft.fft(x, axis=0); np.fft.rfft(x); np.fft.ihfft(x)
        np.fft.rfft(x, 3, 0, "ortho"); np.fft.rfft2(x); np.fft.rfftn(x, (2, 5), (1, 0))
        np.fft.fftshift(x); np.fft.ifftshift(x, 0); np.real_if_close(x, tol=1e-9)
        np.fft.hfft(x, axis=0, norm="ortho"); np.fft.ihfft(x, 2, 0, "forward")""",
        (3, 4),
    )
