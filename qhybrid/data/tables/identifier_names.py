"""The names of columns and arrays that hold identifiers."""

import re

ID_PATTERN = r"(?i:|#|unnamed: 0|index|row|sample|n[or]\.?|(.*[ _-])?id)|.*[a-z]I[dD]"
_NUMBER_SUFFIX = r"[ _-]?(number|num|n[or]\.?|#|index)"
_SERIAL_PATTERN = (
    r"(?i:(.*[ _-])?(udi|u?uid|idx|serial)|(sample|serial|part|row|record|order|batch|lot|case|"
    rf"run|item|specimen){_NUMBER_SUFFIX})"
)
_ENTITY_PATTERN = (
    r"(?i:(part|lot|batch|patient|subject|participant|specimen|wafer|serial|session|customer|user|"
    r"coupon|workpiece|bauteil|werkstück|proband|pieza|lote|paciente|pièce|échantillon|pezzo)"
    rf"({_NUMBER_SUFFIX}|[ _-]?(id|code|name|nummer))?|"
    r"(proben?|chargen?|teile?|serien|los|patienten)[ _-]?(id|nr\.?|nummer)|.*(编号|編號))"
)


def is_identifier_name(name: str, *, is_legacy: bool = False) -> bool:
    """Return whether `name` indicates an identifier; if `is_legacy`, by the rule of 0.2.0."""
    pattern = (
        f"{ID_PATTERN}|{_SERIAL_PATTERN}"
        if is_legacy
        else f"{ID_PATTERN}|{_SERIAL_PATTERN}|{_ENTITY_PATTERN}"
    )
    return bool(re.fullmatch(pattern, name))
