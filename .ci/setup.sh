# shellcheck shell=bash
# What the scripts in this folder share. Sourced from the project's root.

# Outside reference data, where it lies beside the project. Without it the tests that need it are ignored.
if [[ -z ${QUARTET_TEST_DATA:-} && -d ../shared/data ]]; then
    QUARTET_TEST_DATA=$(realpath ../shared/data)
    export QUARTET_TEST_DATA
fi

install_packages() {
    local as_root=()
    dpkg --status "$@" >/dev/null 2>&1 && return
    ((EUID == 0)) || as_root=(sudo)
    "${as_root[@]}" apt-get update -qq
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$@" >/dev/null
}

# Into an environment under target/, which is put on the PATH.
install_python_tools() {
    local tools=$PWD/target/python
    [[ -x $tools/bin/pip ]] || python3 -m venv "$tools"
    "$tools/bin/pip" install --quiet --disable-pip-version-check "$@"
    PATH=$tools/bin:$PATH
}

install_node_tools() {
    command -v npm >/dev/null || install_packages npm
    npm install --silent --no-audit --no-fund --prefix target/node "$@"
    PATH=$PWD/target/node/node_modules/.bin:$PATH
}
