"""What the name of a column suggests about its content."""

import re

from app.core.scalars import normalize_text

_CAMEL_CASE_BOUNDARY_PATTERN = re.compile(r"(?<=[a-z0-9])(?=[A-Z])")
_SEPARATOR_PATTERN = re.compile(r"(?:[\s_.:/()\[\]]|(?<=\w)-(?=\w))+")

_ENTITIES = (
    "account|acct|applicant|booking|case|client|cust|customer|emp|employee|invoice|loan|member|order|participant"
    "|passenger|patient|person|policy|record|respondent|serial|session|student|subject|ticket|transaction|user"
)
_IDENTIFIER_PATTERN = re.compile(
    r"(.* )?(id|uuid|guid)|id .*|row ?(id|names?|num|number|no)|unnamed 0|index level \d+|#|[编編序][号號]"
    rf"|({_ENTITIES}) ?(id|no|nr|number|key|#)"
)
# "paid" and "acid" end in "id", but are words.
_POSSIBLE_KEY_PATTERN = re.compile(
    r"(.* )?(no|nr|num|nummer|number|key|code|idx|ref|serial|pk|sku)|index|.*#|.*[号號]"
    r"|.*(?<![aiou])(?<!val)(?<!ac)(?<!hum)(?<!lip)(?<!gr)(?<!br)(?<!sol)(?<!rap)(?<!cov)(?<!\bb)(?<!\bm)id"
)
_COORDINATE_PATTERN = re.compile(r"(.* )?(lat|lon|lng|long|latitude?|longitude?)( (deg|degrees|dd|wgs84))?")
_REMARKS_PATTERN = re.compile(r"(.* )?(remarks?|comments?|notes?|memo|bemerkung(en)?|备注|備考)")
_PROSE_PATTERN = re.compile(
    r"(.* )?(text|title|description|summary|message|review|subject|body|headline|query|question)"
)
_PERSON_PATTERN = re.compile(rf"((first|last|full|given|family|sur|{_ENTITIES}) ?)?name|(.* )?(address|e ?mail)|姓名")
_CLASS_PATTERN = re.compile(
    r"(.* )?(code|diagnosis|dx|icd ?\d*|version|section|(class|category|cluster|species|type)( id)?|(label|target) id)"
)


def split_words(name: str) -> str:
    """Return `name` in lower case with single spaces between words: "customer no" for "CustomerNo."."""
    return _SEPARATOR_PATTERN.sub(" ", _CAMEL_CASE_BOUNDARY_PATTERN.sub(" ", normalize_text(name))).strip().casefold()


def is_identifier_name(name: str) -> bool:
    """Return whether `name` denotes an identifier, such as `order_id` or `Customer No`."""
    return _IDENTIFIER_PATTERN.fullmatch(split_words(name)) is not None


def is_possible_key_name(name: str) -> bool:
    """Return whether `name`, such as `part_number`, denotes an identifier provided that its values are unique."""
    return _POSSIBLE_KEY_PATTERN.fullmatch(split_words(name)) is not None


def is_coordinate_name(name: str) -> bool:
    return _COORDINATE_PATTERN.fullmatch(split_words(name)) is not None


def is_remarks_name(name: str) -> bool:
    return _REMARKS_PATTERN.fullmatch(split_words(name)) is not None


def is_prose_name(name: str) -> bool:
    return _PROSE_PATTERN.fullmatch(split_words(name)) is not None


def is_person_name(name: str) -> bool:
    """Return whether `name` denotes a person's name or address."""
    return _PERSON_PATTERN.fullmatch(split_words(name)) is not None


def is_class_name(name: str) -> bool:
    """Return whether `name` denotes codes of classes, even if they are numbers."""
    return _CLASS_PATTERN.fullmatch(split_words(name)) is not None
