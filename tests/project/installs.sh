#!/bin/sh
# Installs the last commit as a wheel, an sdist and a git URL. Each runs the main job outside the
# checkout, in an environment without the extras and in one with them. Run it with make test-installs.
set -eu
root=$PWD python=$1
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
git clone -q "$root" source
"$python" -m venv tools
tools/bin/pip install -q build auditwheel patchelf
tools/bin/python -m build --outdir dist source >build.log 2>&1 || { cat build.log; exit 1; }
PATH="$work/tools/bin:$PATH" auditwheel repair --wheel-dir wheels dist/*.whl
extras=$(sed -n '/^.project.optional-dependencies/,/^$/s/ = .*//p' source/pyproject.toml | paste -sd,)
grep '^torch==' source/requirements-dev.txt >constraints.txt
cp source/tests/project/main_job.py .

"$python" -m venv plain
"$python" -m venv full
for url in "file://$(echo "$work"/wheels/*.whl)" "file://$(echo "$work"/dist/*.tar.gz)" \
    "git+file://localhost$work/source@$(git -C source rev-parse HEAD)"; do
    echo "$url"
    plain/bin/pip install -q "fastio @ $url"
    plain/bin/python main_job.py
    plain/bin/fastio --version
    full/bin/pip install -q -c constraints.txt "fastio[$extras] @ $url"
    full/bin/python main_job.py extras
    for environment in plain full; do $environment/bin/pip uninstall -qy fastio; done
done
