"""The names of an ensemble's members, by which a trial's report knows that they are one person."""

MEMBER_PREFIX = "fit#"


def member_names(count: int) -> tuple[str, ...]:
    return tuple(f"{MEMBER_PREFIX}{number:0{len(str(count))}}" for number in range(1, count + 1))
