from bncount.core.labels.escapes import escaped, unescaped


def is_escaped(cell: str) -> bool:
    return cell != unescaped(cell) and escaped(unescaped(cell)) == cell
