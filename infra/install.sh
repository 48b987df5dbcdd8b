#!/usr/bin/env bash
# install.sh ENV [EXTRA]: install this checkout, at the tested versions, into the virtual
# environment ENV. Does nothing if that has been done since the dependencies last changed.
set -euo pipefail
source=$(cd "$(dirname "$0")/.." && pwd)
env=$1
extra=${2:-}
stamp=$env/installed${extra:+-$extra}
wanted="$(cat "$source/pyproject.toml" "$source/infra/constraints.txt" | cksum) $source"
[ "$(cat "$stamp" 2>/dev/null)" = "$wanted" ] && exit 0

python=${PYTHON:-python3}
"$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' || {
    echo "pcbias needs Python 3.11 or newer. Name one with PYTHON=python3.12." >&2
    exit 1
}
[ -x "$env/bin/pip" ] || "$python" -m venv "$env"
"$env/bin/pip" install --constraint "$source/infra/constraints.txt" --editable "$source${extra:+[$extra]}"
echo "$wanted" > "$stamp"
