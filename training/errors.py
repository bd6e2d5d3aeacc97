from heartcard_support.errors import InputError


class TableError(InputError):
    """A table cannot be read. The message names the row and column, never the cell's content."""


class SpecError(InputError):
    """A spec or a score's table is wrong."""


class StudyError(InputError):
    """The data cannot support the study."""


class ExportError(InputError):
    """A graph does not give what its native model gives."""
