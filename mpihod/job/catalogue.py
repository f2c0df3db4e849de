"""The keys of a field that say where its galaxies are and how to read them."""

from mpihod.job.base import Column, InputFile, Section


class Columns(Section):
    """Which of the catalogue's columns holds what."""

    ra: Column = "ra"
    dec: Column = "dec"
    id: Column | None = None
    z: Column | None = None
    z_error: Column | None = None
    log_mstar: Column | None = None
    weight: Column | None = None


class PdfSource(Section):
    """Gridded redshift PDFs: a vector column of the catalogue, or a file matched by ID."""

    file: InputFile | None = None
    column: Column | None = None
    id: Column | None = None
    z_grid: InputFile | tuple[float, float] | None = None


class CatalogueKeys(Section):
    catalogue: InputFile | None = None
    columns: Columns = Columns()
    pdfs: PdfSource | None = None
