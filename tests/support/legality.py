"""The product's judge, as the tests of the rewrites ask it."""

import onnx_ir as ir

from trtscatter.analysis.analysis import analyse
from trtscatter.ir.editing import inline_functions
from trtscatter.ir.nodes import is_own
from trtscatter.legality.judge import violations
from trtscatter.profiles.profile import Profile
from trtscatter.target import parse_target


def violations_of(proto, target):
    inline_functions(model := ir.from_proto(proto))
    return violations(analyse(model, Profile()), parse_target(target))


def illegal_nodes(fixed, target, original=None):
    """What the judge says of the nodes that a fix added, even if only as a note.

    A violation that `original` has too may have been copied with its node, and is its author's.
    """
    found = {each.message for each in violations_of(fixed, target) if is_own(each.node)}
    theirs = violations_of(original, target) if found and original else ()
    return found - {each.message for each in theirs if each.limit.name not in ("site", "cast")}
