"""Takes credentials out of text that a store will keep: commands, code and settings.

A secret is known by the name that it is given to, by its place in a URL, by its shape, or by being
the value of a secret environment variable. In doubt, text is removed.
"""

import ast
import io
import os
import re
import shlex
import tokenize
import zlib
from collections.abc import Collection, Iterator, Sequence

Value = str | int | float | bool
REMOVED = "<removed>"

_SECRET_NAME = re.compile(
    r"secret|passw|passphrase|credential|(^|_)(pwd?|creds?|signature|cookies?|bearer)$"
    r"|(^|_)(o?auth(orization|enticate)?|log_?in|dsn|webhook)(_|$)|(^|db_|user_|ftp_|smtp_)pass$"
    r"|(api|access|account|app|client|private|license|subscription|signing|ssh|wandb)_?key"
    r"|(?<!pad_)(?<!eos_)(?<!bos_)(?<!unk_)(?<!cls_)(?<!sep_)(?<!mask_)token$"
)
# These also name things in models, as in `pool_token="cls"`. A word is too short for a key.
_AMBIGUOUS_NAME, _WORD = re.compile(r"(?i)(token|signature)$"), re.compile(r"\W?[A-Za-z_]{1,10}\W?")
_USERINFO = re.compile(
    r"(?<=://)[^\s'\"]*@|(?<![^\s='\"])[\w.-]+:[^\s'\"/]+@(?=[\w.-]+:\d|\w+\.\w)"
)
_QUERY = re.compile(r"(://[^\s'\"?#]*[?#]|[?&](?=[\w-]+=))[^\s'\"]+")
_ISSUED = re.compile(  # The shapes of widely used services' keys.
    r"\b(hf_|gh[pousr]_|github_pat_|glpat-|[sr]k[-_]|xox[a-z]-|AIza|ya29\.|pypi-)"
    r"(?=[\w-]*[A-Z0-9])[\w-]{16,}|\b(AKIA|ASIA)[A-Z0-9]{16}|\beyJ[\w-]{8,}\.[\w.-]+"
    r"|(?<=\bBearer )[\w.~+/=-]+|(?<=\bBasic )[\w+/]{12,}=*"
    r"|-----BEGIN [A-Z ]*PRIVATE KEY[\s\S]*?-----END [A-Z ]*-----"
)
_RANDOM = re.compile(  # Any long run of letters and digits. The second is an AWS secret key.
    r"(?<![A-Za-z0-9])(?=[A-Za-z]*\d)(?=\d*[A-Za-z])[A-Za-z0-9]{24,}"
    r"|(?<![\w/+.-])(?=\S*\d)(?=\S*[A-Z])[A-Za-z0-9+][A-Za-z0-9/+]{39}(?![\w/+.-])"
)
_NAMED = re.compile(r"(?<![\w.-])([\w.-]+)\\?['\"]?\s*([=:]|\bis )\s*")
_NUMBER = r"-?(\d{1,5}|\d*\.\d+)(e-?\d+)?"
_SHORTEST = 6  # Of a variable's value. A shorter one would be found in any text.


def is_secret_name(name: str) -> bool:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|\W+", "_", name).lower().strip("_")
    return name.endswith(("KEY", "_PASS")) or bool(_SECRET_NAME.search(words))


def scrubbed(text: str, in_doubt: bool = True) -> str:
    """For prose or one value. With `in_doubt` off, what only looks random is kept."""
    named = next((m for m in _NAMED.finditer(text) if is_secret_name(m[1])), None)
    if named and named.end() < len(text):
        text = text[: named.end()] + REMOVED
    return _without_shapes(text, in_doubt)


def scrubbed_setting(key: str, value: Value) -> Value:
    """Two secrets stay distinct, so that their conditions do."""
    if not isinstance(value, str) or not value:
        return value
    secret = is_secret_name(key) and not (_AMBIGUOUS_NAME.search(key) and _WORD.fullmatch(value))
    shown = REMOVED if secret else scrubbed(value, in_doubt=_is_secret_option(key))
    return value if shown == value else f"{shown}-{zlib.crc32(value.encode()) % 2**12:03x}"


def scrubbed_command(arguments: Sequence[str], known: Collection[str] = ()) -> str:
    """A value with no name may be anything, so it stays only as a number, a file or if `known`.

    An option of one letter, such as `-p`, doesn't count as a name.
    """
    kept, option = [], ""
    for argument in arguments:
        is_option = bool(re.match(r"--\w[\w.-]*(=|$)|-[A-Za-z]$", argument))
        name, equals, _ = argument.partition("=")
        if equals and _is_secret_option(name):
            shown = f"{name}={REMOVED}"
        elif is_option:
            shown = scrubbed(argument)
        elif _is_secret_option(option):
            shown = REMOVED
        else:
            named = option.startswith("--") or re.fullmatch(r"[\w.+-]+=[^=].*", argument)
            number, file = re.fullmatch(_NUMBER, argument), os.path.exists(argument)
            clear = named or number or file or argument in known
            shown = scrubbed(argument, in_doubt=not file) if clear else REMOVED
        kept.append(shown)
        option = argument if is_option and not equals else ""
    return shlex.join(kept)


def scrubbed_code(code: str) -> str:
    """Python that still runs. If any of it had to change, it is laid out anew, with no comments."""
    tree = ast.parse(code)
    before = ast.dump(tree)
    _scrub_strings(tree, secret=False)
    tokens = tokenize.generate_tokens(io.StringIO(code).readline)
    comments = (token.string for token in tokens if token.type == tokenize.COMMENT)
    clean = ast.dump(tree) == before and all(scrubbed(each) == each for each in comments)
    return code if clean else ast.unparse(tree)


def _scrub_strings(node: ast.AST, secret: bool) -> None:
    """`secret` says whether the node is given to a secret name, or to a call such as `login`."""
    match node:
        case ast.Constant(str() as text):
            node.value = REMOVED if secret and text else scrubbed(text)
        case ast.Constant(bytes() as content):
            if secret or scrubbed(text := content.decode("latin-1")) != text:
                node.value = REMOVED.encode()
    given = {id(value) for name, value in _named_values(node) if is_secret_name(name)}
    variable = _variable_named(node)
    for child in ast.iter_child_nodes(node):
        if child is not variable:
            _scrub_strings(child, secret or id(child) in given)


def _named_values(node: ast.AST) -> Iterator[tuple[str, ast.AST | None]]:
    match node:
        case ast.Assign(targets, value):
            yield from ((ast.unparse(n), value) for t in targets for n in getattr(t, "elts", [t]))
        case ast.AnnAssign(target=target, value=given) | ast.NamedExpr(target, given):
            yield ast.unparse(target), given
        case ast.keyword(str() as name, value):
            yield "api_key" if name == "key" and isinstance(value, ast.Constant) else name, value
        case ast.Dict(keys, values):
            yield from ((ast.unparse(k), v) for k, v in zip(keys, values, strict=True) if k)
        case ast.arguments():
            places = zip((node.posonlyargs + node.args)[::-1], node.defaults[::-1], strict=False)
            both = *places, *zip(node.kwonlyargs, node.kw_defaults, strict=True)
            yield from ((argument.arg, default) for argument, default in both)
        case ast.Call(function, arguments, keywords):
            name = ast.unparse(function).rpartition(".")[2]
            yield from ((name, each) for each in (*arguments, *keywords))
            match arguments:  # As in `setdefault("HF_TOKEN", …)`.
                case [ast.Constant(str() as name), value]:
                    yield name, value


def _variable_named(node: ast.AST) -> ast.AST | None:
    """The name in `os.environ["HF_TOKEN"]` is no secret."""
    match node:
        case ast.Subscript(owner, name) | ast.Call(owner, [name, *_]):
            if isinstance(name, ast.Constant) and re.search("environ|getenv", ast.unparse(owner)):
                return name
    return None


def _is_secret_option(option: str) -> bool:
    return is_secret_name(option) or bool(re.search(r"(key|-user|-header|-pin)$", option))


def _without_shapes(text: str, in_doubt: bool) -> str:
    for name, value in os.environ.items():
        secret = len(value) >= _SHORTEST and value in text and is_secret_name(name)
        if secret and not os.path.exists(value):  # As `PWD` does.
            text = text.replace(value, REMOVED)
    text = _QUERY.sub(rf"\1{REMOVED}", _USERINFO.sub(f"{REMOVED}@", text))
    text = _ISSUED.sub(REMOVED, text)
    return _RANDOM.sub(REMOVED, text) if in_doubt else text
