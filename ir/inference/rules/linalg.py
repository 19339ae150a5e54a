"""Matrix products, decompositions and Fourier transforms."""

from __future__ import annotations

from collections import defaultdict

from passman.ir.inference.fact import Dim, Dims, Fact, Unknown
from passman.ir.inference.rules.dimensions import agreed, broadcast, entries, least, minus, total
from passman.ir.inference.table import Op, Result, rule


@rule("MatMul SparseMatMul _FusedMatMul")
def _matmul(op: Op, a: Fact, b: Fact, *fused: Fact) -> Result:
    return (a.ranked(2)[op["transpose_a"]], b.ranked(2)[not op["transpose_b"]])


@rule("BatchMatMul BatchMatMulV2 BatchMatMulV3")
def _batch_matmul(op: Op, a: Fact, b: Fact) -> Result:
    return (*broadcast(a.dims[:-2], b.dims[:-2]), a.dims[-1 if op["adj_x"] else -2], b.dims[-2 if op["adj_y"] else -1])


@rule("Einsum XlaEinsum")
def _einsum(op: Op, *inputs: Fact) -> Result:
    terms, result = op["equation"].replace(" ", "").replace("...", ".").split("->")
    sizes, batches = defaultdict[str, list[Dim]](list), list[Dims]()
    for term, x in zip(terms.split(","), inputs, strict=True):
        before, ellipsis, after = term.partition(".")
        dims = x.dims if ellipsis else x.ranked(len(term))
        end = len(dims) - len(after)
        batches.append(dims[len(before) : end])
        for label, size in zip(before + after, dims[: len(before)] + dims[end:], strict=True):
            sizes[label].append(size)
    parts = (broadcast(*batches) if label == "." else (agreed(*sizes[label]),) for label in result)
    return tuple(size for part in parts for size in part)


def _matrices(x: Fact) -> tuple[Dims, Dim, Dim]:
    return x.dims[:-2], x.dims[-2], x.dims[-1]


def _squares(x: Fact) -> tuple[Dims, Dim]:
    return x.dims[:-2], agreed(x.dims[-2], x.dims[-1])


@rule("Cholesky CholeskyGrad MatrixInverse MatrixSquareRoot MatrixLogarithm MatrixExponential")
def _square_to_square(op: Op, x: Fact, *gradient: Fact) -> Result:
    batch, n = _squares(x)
    return (*batch, n, n)


@rule("MatrixBandPart MatrixSetDiag MatrixSetDiagV2 MatrixSetDiagV3")
def _same_matrices(op: Op, x: Fact, *parameters: Fact) -> Result:
    return x.shape


@rule("MatrixDeterminant LogMatrixDeterminant")
def _determinant(op: Op, x: Fact) -> Result:
    return [x.dims[:-2]] * op.outputs


@rule("MatrixSolve MatrixTriangularSolve MatrixSolveLs")
def _solve(op: Op, matrix: Fact, rhs: Fact, *regularizer: Fact) -> Result:
    return (*broadcast(matrix.dims[:-2], rhs.dims[:-2]), matrix.dims[-1], rhs.dims[-1])


@rule("TridiagonalSolve TridiagonalMatMul")
def _tridiagonal(op: Op, *inputs: Fact) -> Result:
    return inputs[-1].shape


@rule("Qr")
def _qr(op: Op, x: Fact) -> Result:
    batch, m, n = _matrices(x)
    inner = m if op["full_matrices"] else least(m, n)
    return [(*batch, m, inner), (*batch, inner, n)]


@rule("Svd")
def _svd(op: Op, x: Fact) -> Result:
    batch, m, n = _matrices(x)
    p = least(m, n)
    vectors = [(*batch, size, size if op["full_matrices"] else p) for size in (m, n)]
    return [(*batch, p), *(vectors if op["compute_uv"] else ())]


@rule("SelfAdjointEigV2 Eig")
def _eigen(op: Op, x: Fact) -> Result:
    batch, n = _squares(x)
    return [(*batch, n), (*batch, n, n) if op["compute_v"] else None]


@rule("Lu")
def _lu(op: Op, x: Fact) -> Result:
    batch, n = _squares(x)
    return [(*batch, n, n), (*batch, n)]


@rule("Diag")
def _diag(op: Op, x: Fact) -> Result:
    return x.dims * 2


@rule("DiagPart")
def _diag_part(op: Op, x: Fact) -> Result:
    half = len(x.dims) // 2
    return tuple(map(agreed, x.dims[:half], x.dims[half:]))


@rule("MatrixDiag")
def _matrix_diag(op: Op, x: Fact) -> Result:
    return (*x.dims, x.dims[-1])


@rule("MatrixDiagV2 MatrixDiagV3")
def _matrix_from_band(op: Op, x: Fact, band: Fact, rows: Fact, columns: Fact, padding: Fact) -> Result:
    low, high, given = band.ints[0], band.ints[-1], (rows.scalar, columns.scalar)
    smallest = (total(x.dims[-1], -min(high, 0)), total(x.dims[-1], max(low, 0)))
    if given == (-1, -1):
        smallest = (total(x.dims[-1], max(-high, low, 0)),) * 2
    sizes = (fallback if size == -1 else size for size, fallback in zip(given, smallest, strict=True))
    return (*x.dims[: -1 if low == high else -2], *sizes)


@rule("MatrixDiagPart MatrixDiagPartV2 MatrixDiagPartV3")
def _band_of_matrix(op: Op, x: Fact, *parameters: Fact) -> Result:
    batch, m, n = _matrices(x)
    band = parameters[0].ints if parameters else (0,)
    low, high = band[0], band[-1]
    longest = least(total(m, min(high, 0)), minus(n, max(low, 0)))
    return (*batch, longest) if low == high else (*batch, high - low + 1, longest)


@rule("FFT FFT2D FFT3D IFFT IFFT2D IFFT3D")
def _fft(op: Op, x: Fact) -> Result:
    return x.shape


@rule("RFFT RFFT2D RFFT3D IRFFT IRFFT2D IRFFT3D")
def _real_fft(op: Op, x: Fact, lengths: Fact) -> Result:
    rank = int(op.name[-2]) if op.name.endswith("D") else 1
    if len(x.dims) < rank:
        raise Unknown
    *outer, last = entries(lengths, rank)
    return (*x.dims[:-rank], *outer, last // 2 + 1 if last and op.name.startswith("R") else last)
