"""zCOSMOS saved in each format and everyday form.

FORMS maps a name to a function of (table, folder). It writes the table, which has the columns ID, RA, Dec, z
and StellarMass, into the folder, and returns the keys of a field that reads it back.
"""

import gzip

import h5py
import numpy as np
from astropy import units as u
from astropy.io import fits
from astropy.table import Table

NAMES = ["ID", "RA", "Dec", "z", "StellarMass"]
COLUMNS = {"ra": "RA", "dec": "Dec", "z": "z", "log_mstar": "StellarMass"}
FORMS = {}


def zcosmos_table(shared_data):
    return Table.read(shared_data / "zcosmos" / "galaxies.csv")[NAMES]


def field_keys(path, columns=COLUMNS, **more):
    return {"catalogue": str(path), "columns": dict(columns), **more}


def form(writer):
    FORMS[writer.__name__] = writer
    return writer


def changed(table, **columns):
    table = table.copy()
    for name, values in columns.items():
        table[name] = values
    return table


def rows_of(table):
    return zip(*(column.tolist() for column in table.itercols()), strict=True)


def as_lines(table, separator=","):
    return [separator.join(map(str, row)) for row in [table.colnames, *rows_of(table)]]


def saved_text(folder, lines, name="galaxies.txt", newline="\n", encoding="utf-8"):
    (folder / name).write_bytes("".join(line + newline for line in lines).encode(encoding))
    return folder / name


def saved(table, folder, name, **options):
    table.write(folder / name, **options)
    return folder / name


def astropy_form(name, file_name, **options):
    FORMS[name] = lambda table, folder: field_keys(saved(table, folder, file_name, **options))


def text_form(name, edit=list, separator=",", **options):
    FORMS[name] = lambda table, folder: field_keys(
        saved_text(folder, edit(as_lines(table, separator)), **options)
    )


astropy_form("fits", "galaxies.fits")
astropy_form("fits_gzipped", "galaxies.fits.gz")
astropy_form("votable", "galaxies.xml", format="votable")
astropy_form("ecsv", "galaxies.ecsv")
astropy_form("ecsv_with_commas", "galaxies.ecsv", delimiter=",")
astropy_form("hdf5_compound", "galaxies.h5", path="survey/galaxies")
astropy_form("parquet", "galaxies.parquet")
astropy_form("ipac", "galaxies.tbl", format="ipac")
text_form("csv")
text_form("whitespace", separator="   ")
text_form("tabs", separator="\t")
text_form("tabs_and_spaces", separator=" \t\t ")
text_form("semicolons", separator=";")
text_form("pipes", separator=" | ")
text_form("decimal_commas", lambda lines: [line.replace(".", ",") for line in lines], ";")
text_form("commented_header", lambda lines: ["# " + lines[0], "# made on a Monday", *lines[1:]], " ")
text_form("upper_case", lambda lines: [lines[0].upper(), *lines[1:]])
text_form("byte_order_mark", encoding="utf-8-sig")
text_form("crlf", newline="\r\n")
text_form("blank_rows", lambda lines: ["", lines[0], "", *lines[1:9], ",,,,", "  ", *lines[9:], "", ",,,,"])
text_form("title", lambda lines: ["zCOSMOS bright,,,,", "Release 3, 2016", "", *lines])
text_form("title_as_wide_as_the_table", lambda lines: ["The bright galaxies of zCOSMOS", *lines], " ")
text_form("comments", lambda lines: ["# Ångström, 5°", "#", *lines[:9], "# more", *lines[9:]])
text_form("quoted", lambda lines: ['"' + line + '"' for line in lines], '","')
text_form("trailing_separator", lambda lines: [lines[0], *(line + "," for line in lines[1:])])


@form
def csv_gzipped(table, folder):
    (folder / "galaxies.csv.gz").write_bytes(gzip.compress("\n".join(as_lines(table)).encode(), 1))
    return field_keys(folder / "galaxies.csv.gz")


@form
def no_header(table, folder):
    path = saved_text(folder, as_lines(table, " ")[1:])
    return field_keys(path, {"ra": 2, "dec": 3, "z": 4, "log_mstar": 5})


def saved_hdus(folder, name, *hdus):
    fits.HDUList([fits.PrimaryHDU(), *hdus]).writeto(folder / name)
    return folder / name


@form
def fits_later_extension(table, folder):
    filters = fits.table_to_hdu(Table({"band": ["g", "r"]}))
    hdus = fits.ImageHDU(np.ones((3, 3))), filters, fits.table_to_hdu(table)
    return field_keys(saved_hdus(folder, "galaxies.fits", *hdus))


@form
def fits_named_extension(table, folder):
    hdus = fits.BinTableHDU(table[:5], name="STARS"), fits.BinTableHDU(table, name="GALAXIES")
    return field_keys(saved_hdus(folder, "galaxies.fits", *hdus), table="galaxies")


@form
def fits_ascii_table(table, folder):
    columns = [fits.Column(name, "D25.17", array=table[name]) for name in COLUMNS.values()]
    return field_keys(saved_hdus(folder, "galaxies.fits", fits.TableHDU.from_columns(columns)))


@form
def ldac(table, folder):
    head = fits.BinTableHDU(Table({"Field Header Card": ["END"]}), name="LDAC_IMHEAD")
    return field_keys(saved_hdus(folder, "galaxies.cat", head, fits.BinTableHDU(table, name="LDAC_OBJECTS")))


@form
def ldac_of_two_chips(table, folder):
    head = Table({"Field Header Card": ["END"]})
    hdus = [
        fits.BinTableHDU(one, name=name)
        for chip in (table[:300], table[300:])
        for one, name in ((head, "LDAC_IMHEAD"), (chip, "LDAC_OBJECTS"))
    ]
    return field_keys(saved_hdus(folder, "galaxies.cat", *hdus))


@form
def files_by_pattern(table, folder):
    saved(table[:300], folder, "tile1.fits")
    saved(table[300:][NAMES[::-1]], folder, "tile2.csv")
    return field_keys(folder / "tile?.*")


def column_oriented(table):
    return Table({name: np.asarray(table[name])[None] for name in table.colnames})


@form
def fits_by_column(table, folder):
    return field_keys(saved(column_oriented(table), folder, "galaxies.colfits", format="fits"))


@form
def pandas_hdf5(table, folder):
    table.to_pandas().to_hdf(folder / "galaxies.h5", key="galaxies")
    return field_keys(folder / "galaxies.h5")


@form
def sextractor(table, folder):
    units = {"RA": "[deg]", "Dec": "[deg]"}
    head = [f"# {n + 1:3} {name:20} Some words {units.get(name, '')}" for n, name in enumerate(NAMES)]
    return field_keys(saved_text(folder, head + as_lines(table, "  ")[1:], "galaxies.cat"))


@form
def hdf5_group(table, folder):
    with h5py.File(folder / "galaxies.h5", "w") as file:
        file["filters/wavelength"] = [1.0, 2.0]
        for name in NAMES:
            file[f"galaxies/{name}"] = table[name]
        file["galaxies/RA"][:] = np.radians(table["RA"])
        file["galaxies/RA"].attrs["units"] = "radians"
    return field_keys(folder / "galaxies.h5")


def in_other_units(table):
    return changed(
        table,
        RA=(table["RA"] * u.deg).to(u.rad),
        Dec=(table["Dec"] * u.deg).to(u.arcmin),
        StellarMass=10 ** table["StellarMass"].data * u.solMass,
    )


def units_form(name, file_name, **options):
    FORMS[name] = lambda table, folder: field_keys(saved(in_other_units(table), folder, file_name, **options))


units_form("units_in_fits", "galaxies.fits")
units_form("units_in_ecsv", "galaxies.ecsv")
units_form("units_in_parquet", "galaxies.parquet")
units_form("units_in_hdf5", "galaxies.h5", path="galaxies", serialize_meta=True)


@form
def units_in_headings(table, folder):
    lines = as_lines(in_other_units(table))
    return field_keys(saved_text(folder, ["ID,RA (rad),Dec [arcmin],z,StellarMass [Msun]", *lines[1:]]))


def sexagesimal(values, marks, sign=""):
    """To a billionth of a second, so that no pair changes its bin."""
    ticks = np.round(np.abs(np.asarray(values)) * 3600e9).astype(np.int64).tolist()
    return [
        f"{'-' if value < 0 else sign}{n // 3_600_000_000_000:02}{marks[0]}"
        f"{n // 60_000_000_000 % 60:02}{marks[1]}{n % 60_000_000_000 / 1e9:012.9f}{marks[2:]}"
        for value, n in zip(values.tolist(), ticks, strict=True)
    ]


def in_sexagesimal(table, ra_marks, dec_marks):
    ra, dec = sexagesimal(table["RA"] / 15, ra_marks), sexagesimal(table["Dec"], dec_marks, "+")
    return changed(table, RA=ra, Dec=dec)


@form
def sexagesimal_with_colons(table, folder):
    return field_keys(saved_text(folder, as_lines(in_sexagesimal(table, "::", "::"), " ")))


@form
def sexagesimal_with_letters(table, folder):
    return field_keys(saved(in_sexagesimal(table, "hms", "dms"), folder, "galaxies.fits"))


@form
def vizier_tab_separated(table, folder):
    header, *rows = as_lines(in_sexagesimal(table, "  ", "  "), "\t")
    head = ["#", "#   VizieR Astronomical Server", "#Column\tRA\t(A11)\tRight ascension\t[ucd=pos.eq.ra]", ""]
    head += [header, ' \t"h:m:s"\t"d:m:s"\t \t[Msun]', "\t".join(["------"] * 5)]
    return field_keys(saved_text(folder, [*head, *rows, ""], "asu.tsv"))


@form
def cds_with_readme(table, folder):
    rule = "-" * 80
    description = """\
   1-  2  I2    h       RAh       Right ascension
   4-  5  I2    min     RAm       Right ascension
   7- 18  F12.9 s       RAs       Right ascension
      20  A1    ---     DE-       Declination sign
  21- 22  I2    deg     DEd       Declination
  24- 25  I2    arcmin  DEm       Declination
  27- 38  F12.9 arcsec  DEs       Declination
  40- 47  F8.5  ---     z         Redshift
  49- 56  F8.5  [Msun]  logM      ? Stellar mass"""
    heading = "   Bytes Format Units   Label     Explanations"
    readme = ["Byte-by-byte Description of file: table1.dat", rule, heading, rule, description, rule]
    saved_text(folder, readme, "ReadMe")
    rows = rows_of(in_sexagesimal(table, "  ", "  "))
    lines = [f"{ra} {dec} {z:8.5f} {mass:8.5f}" for _, ra, dec, z, mass in rows]
    return field_keys(saved_text(folder, lines, "table1.dat"), COLUMNS | {"log_mstar": "logM"})


@form
def negative_ra(table, folder):
    return field_keys(saved(changed(table, RA=table["RA"] - 360), folder, "galaxies.fits"))


@form
def stated_hours_and_linear_masses(table, folder):
    table = changed(table, RA=table["RA"] / 15, StellarMass=10 ** table["StellarMass"])
    return field_keys(saved(table, folder, "galaxies.fits"), position_unit="hours", mass_scale="linear")


@form
def listed_twice_and_dropped(table, folder):
    twice = changed(table[np.tile(np.arange(len(table)), 2)], ID=np.arange(2 * len(table)))
    return field_keys(saved(twice, folder, "galaxies.fits"), duplicates="drop")


@form
def joined_by_id(table, folder):
    shuffled = table[np.random.default_rng(1).permutation(len(table))]
    redshifts = saved_text(folder, ["# id z", *as_lines(shuffled["ID", "z"], " ")[1:]], "photz.zout")
    masses = Table({"IDENT": [f"{one:06}" for one in table["ID"]], "StellarMass": table["StellarMass"]})
    join = [{"file": str(redshifts)}, {"file": str(saved(masses[::-1], folder, "mass.fits")), "id": "IDENT"}]
    path = saved(table["ID", "RA", "Dec"], folder, "positions.fits")
    return field_keys(path, COLUMNS | {"id": "ID"}, join=join)
