"""What people call things. A name only proposes how to call a submission; behaviour confirms it.

Patterns are tried in order, on a name in lower case without underscores.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from enum import Enum, auto
from functools import cache
from typing import NamedTuple, Union


class Role(Enum):
    TOKENS = auto()
    QUERIES = auto()
    KEYS = auto()
    VALUES = auto()
    KEYS_AND_VALUES = auto()
    OUT = auto()  # an array to write the answer into
    HEADS = auto()
    KEY_HEADS = auto()
    WIDTH = auto()
    HEAD_WIDTH = auto()
    LENGTH = auto()
    MAX_LENGTH = auto()
    BATCH_SIZE = auto()
    CONFIG = auto()
    # For a backward pass:
    GRADIENT = auto()  # of the output
    RESULT = auto()  # the output itself
    ATTENTION_WEIGHTS = auto()
    LOG_SUM_EXP = auto()  # of each row of scores


class Weight(NamedTuple):
    """A matrix or bias for one or more of Q, K, V and O, side by side in this order."""

    parts: str
    is_bias: bool = False

    @property
    def arguments(self) -> list[str]:
        """The statement's names for its parts."""
        return [f"{'b' if self.is_bias else 'W'}_{part}" for part in self.parts]


Part = Union[Role, Weight]
FIRST_INPUTS = (Role.TOKENS, Role.QUERIES)
INPUTS = (*FIRST_INPUTS, Role.KEYS, Role.VALUES, Role.KEYS_AND_VALUES)
SIZES = (
    *(Role.HEADS, Role.KEY_HEADS, Role.WIDTH, Role.HEAD_WIDTH),
    *(Role.LENGTH, Role.MAX_LENGTH, Role.BATCH_SIZE),
)

_SIZE = "(?:dim|dims|dimension|dimensions|size|width|depth|features|channels|units|len|length|d|n)"
_Q, _K, _V = "(?:q|query|querys|queries)", "(?:k|key|keys)", "(?:v|val|value|values)"
_QKV = f"(?:{_Q}|{_K}|{_V}|qk|kq|kv|qkv)"
_INNER = "(?:out|output|att|attn|attention|inner|hid|hidden|hiddens)"
_INPUT = "(?:x|in|inputs?|pre|hidden|(?:hidden)?states|tensor|seq|emb|embed|mat|matrix|vectors?"
_INPUT += "|encodingsfor)?"
_COUNT = "(?:n|num|no|nb|nr|number|count|cnt|nums)"
_LENGTH = "(?:len|length|size|window)"
LAYER_NUMBER = "layer(?:idx|ids?|index)"
BIAS_FLAG = "(?:use|add|has|with|qkv|kqv|qk|attention)?bias"

# Where a name may mean several things, the likeliest comes first.
ROLES: dict[str, list[Part]] = {
    ".*(?:configs?|cfg|conf)|args|opts?|hp|hparams|params|parameters|weights": [Role.CONFIG],
    f"{_COUNT}?(?:of)?(?:att|attn|attention|multi|q|query)?heads?{_COUNT}?|n?h": [Role.HEADS],
    f"{_COUNT}heads?q": [Role.HEADS],
    f"{_COUNT}?(?:kv|keyvalue)heads?{_COUNT}?": [Role.KEY_HEADS],
    f"(?:rope|rotary|rot){_SIZE}|d(?:im)?(?:rope|rotary|rot)": [Role.HEAD_WIDTH],
    "(?:max)?(?:batch|b)(?:size|sz)?": [Role.BATCH_SIZE],
    f"max(?:cache|seq|sequence|context|ctx|tokens|pos|positions?|len){_LENGTH}?": [Role.MAX_LENGTH],
    "maxpos(?:itions?)?embeddings?|maxlength|maxt|tmax|(?:n|num|max)timesteps": [Role.MAX_LENGTH],
    f"(?:n|num)(?:context|ctx|pos|positions?)|(?:context|ctxt?|block|pos|positions?){_LENGTH}": [
        Role.MAX_LENGTH
    ],
    f"(?:n|num)(?:seq|sequence|tokens){_LENGTH}?|(?:seq|sequence|tokens){_LENGTH}|len|t": [
        Role.LENGTH
    ],
    f"(?:att.*)?(?:per)?head{_SIZE}|{_SIZE}(?:per)?heads?": [Role.HEAD_WIDTH],
    "hdim": [Role.WIDTH, Role.HEAD_WIDTH],
    f"{_SIZE}(?:{_QKV}|h)|{_QKV}{_SIZE}": [Role.HEAD_WIDTH, Role.WIDTH],
    f"{_SIZE}?(?:num)?{_INNER}{_QKV}?{_SIZE}|(?:{_SIZE}|num){_INNER}{_QKV}?": [
        Role.WIDTH,
        Role.HEAD_WIDTH,
    ],
    f"(?!.*(?:contextlen|kind$)).*(?:model|emb|embd|embed|embedding|in|input|feature|feat|token|context){_SIZE}"
    f"|(?:{_SIZE}|num)(?:model|emb|embd|embed|embedding|embeddings|in|input|features?|state|x)"
    f"|{_SIZE}(?:context|memory)"
    f"|(?:num|n)?(?!n$){_SIZE}|c|e|{_SIZE}o|[io]dim": [Role.WIDTH],
    "out|output": [Role.OUT],
    f"{_INPUT}{_Q}{_INPUT}": [Role.QUERIES],
    f"{_INPUT}{_K}{_INPUT}": [Role.KEYS],
    f"{_INPUT}{_V}{_INPUT}": [Role.VALUES],
    f"{_INPUT}(?:kv|keyvalues?){_INPUT}|context|ctx|memory|enc.*(?:out.*|states)|y|x[2a]": [
        Role.KEYS_AND_VALUES
    ],
    "xs?|x1|inputs?.*|hidden(?:states?)?|emb.*|tokens|seq|sequence|src|data": [Role.TOKENS],
}
NAMES_SCORES = "(?i)[a-z_]*(?:scores?|logits?|energy|dots)|sim|s"
SIZE_OR_TOKENS = "(?:in|input)features"  # a size in a constructor; in a call, it may be the tokens
# Parameters that change how or what else it returns, but not the numbers of attention.
HARMLESS = (
    "(?:return|need|output|average|get|ret|save|store)(?:all)?(?:att|weight|score|prob).*"
    f"|verbose|debug|device|.*dtype|name|batchfirst|(?:random)?seed|rng|{LAYER_NUMBER}"
)
VAGUE = f"{_SIZE}|[a-z]"  # these may be sizes, or an axis, or a leftover of some demo
# The name of a layer or weight is one of these, once its affixes are gone.
LAYERS = {
    "Q": _Q,
    "K": _K,
    "V": _V,
    "O": "o|0|out|output|final|concat|combine|merge|unify|c|",
    "KV": "kv|keyvalue",
    "QKV": "qkv|querykeyvalue|in|cattn|attn",
    "KQV": "kqv",
}
_AFFIXES = "projection|proj|linear|layers?|dense|transform|matrix|heads?|lin|mat|net|fc|^to"

_OUTPUT = "(?:o|y|z|h|out|outputs?|attn|attention|context|attnout|attnoutput|result|upstream)"
BACKWARD_ROLES = {
    f"(?:d|dld|g|grads?|gradients?|delta){_OUTPUT}|{_OUTPUT}(?:grad|gradient|error|bar)s?"
    "|(?:upstream|incoming|top|prev|next)?(?:g|grads?|gradients?|delta|error|err)|upstream"
    "|d(?:l|loss)|cotangent": Role.GRADIENT,
    "o|y|out|output": Role.RESULT,
    "p|a|att|attn|attention"
    "|(?:att|attn|attention|softmax)?(?:weights|probs)": Role.ATTENTION_WEIGHTS,
    "l|lse|logsumexp": Role.LOG_SUM_EXP,
}
BACKWARD = re.compile("backward|bwd|back_?prop|vjp|_grad(?:ient)?s?$", re.I)
OTHER_KINDS = (
    r"\b(?:(?:linear|sigmoid|relu)(?=( self| multi| head| multihead| causal)* at+[en])"
    r"|ring|paged|additive|bahdanau|linformer|diff|differential|delta|talking|performer"
    r"|nystrom\w*|deformable|quiet|sparsemax|entmax|scalable softmax)\b"
)
SPARSE = r"\b(?:sparse|dilated|strided|top ?k|big ?bird|longformer|block (?:diagonal|local))\b"
FORWARD = re.compile("forward|fwd", re.I)
ATTENTION = re.compile("at+ent|(?<!fl)atten|attn|mh.?a|msa|sdpa|head$|multi.?head|dot.?prod", re.I)
ATTENDS = "softmax|(?<!fl)atten"
MULTI_HEAD = re.compile("mu?l?i?ti?l?.?head|mhs?a|msa", re.I)
CHECK = re.compile("test|check|numeric|finite|verif|compar|demo|bench", re.I)
HELPER = re.compile(
    "^_*(?:test|demo|main|run|check|plot|show|print|example|visual)"
    "|^_*(?:split|merge|combine|concat)(?!.*attention$)"
    "|(?:test|demo|backward|grad|mask|config|weights?|scores?|example)s?$|^Test",
    re.I,
)


@cache
def roles(name: str) -> list[Part]:
    """The parts that a name suggests."""
    plain = _plain(name)
    for is_bias, affix in [(False, "weights?|kernel|^w|w$"), (True, "bias(?:es)?|^b|b$")]:
        has_affix = re.sub(affix, "", plain) not in ("", plain) and plain != "bc"  # a block's size
        if has_affix and (parts := layer(name)) and not re.fullmatch(BIAS_FLAG, plain):
            return [Weight(parts, is_bias)]
    return next((found for pattern, found in ROLES.items() if re.fullmatch(pattern, plain)), [])


def role(name: str) -> Part | None:
    """The likeliest of them."""
    return next(iter(roles(name)), None)


def backward_role(name: str) -> Role | None:
    """What a parameter of a backward pass takes, if it is none of the forward's."""
    return next((role for words, role in BACKWARD_ROLES.items() if is_named(name, words)), None)


def backward_of(name: str, others: Iterable[str]) -> str | None:
    """The one of these that is named as the backward pass of a function: `x_backward` for `x`."""
    passes = [other for other in others if BACKWARD.search(other) and not CHECK.search(other)]
    stems = {_plain(BACKWARD.sub("", other)): other for other in passes}
    if BACKWARD.search(name):
        return None
    if own := stems.get(_plain(FORWARD.sub("", name))):
        return own
    stems = {stem: other for stem, other in stems.items() if not re.search("torch|auto|ref", stem)}
    is_multi_head = bool(MULTI_HEAD.search(name))
    alike = [
        other
        for stem, other in stems.items()
        if (ATTENTION.search(stem) or not stem) and bool(MULTI_HEAD.search(stem)) == is_multi_head
    ]
    return alike[0] if len(alike) == 1 else None


def is_rotation(title: str) -> bool:
    return bool(re.search("(?i)(?<!p)rope|rotary", title)) and not ATTENTION.search(title)


def other_kind(title: str, kinds: str = OTHER_KINDS) -> str:
    """The word by which a title declares another kind of attention than the judge's, or ""."""
    words = " ".join(re.findall("ReLU|[A-Z]?[a-z]+|[A-Z]+(?![a-z])", title)).lower()
    found = re.search(kinds, words)
    return found[0] if found else ""


def is_named(name: str, pattern: str) -> bool:
    return bool(re.fullmatch(pattern, _plain(name)))


def is_plural(name: str) -> bool:
    """Whether it names several vectors, as `keys` and the matrix `K` do."""
    return name.endswith("s") or name[0].isupper()


def layer(name: str) -> str | None:
    """Which of Q, K, V and O a layer seems to make, by its name."""
    return next((key for key, pattern in LAYERS.items() if re.fullmatch(pattern, stem(name))), None)


def stem(name: str) -> str:
    """What a weight's name shares with its bias's."""
    plain = re.sub("weights?|kernel|bias(?:es)?", "", _plain(name))
    return re.sub("^[wb]|[wb]$", "", re.sub(_AFFIXES, "", plain), count=1)


def _plain(name: str) -> str:
    return re.sub(r"[_.\[\]']", "", name).lower()
