# Shared by the scripts here: where tools are cached, and how they get installed.
# shellcheck shell=bash

cache=${XDG_CACHE_HOME:-$HOME/.cache}/redis-guard
PATH=$cache/bin:$PATH

say() { echo "${0##*/}: $*" >&2; }

die() {
    say "$@"
    exit 1
}

have() { command -v "$1" >/dev/null; }

# Prints the first of the named programs that exists.
first_of() {
    local name
    for name; do
        command -v "$name" && return
    done
    return 1
}

conda_tool() { first_of micromamba mamba conda; }

have_conda() { conda_tool >/dev/null; }

# Runs a command while no other of these scripts is installing.
one_at_a_time() {
    mkdir -p "$cache"
    if have flock; then
        (flock 9 && "$@" 9>&-) 9>"$cache/lock"
    else
        "$@"
    fi
}

as_root() {
    if ((EUID == 0)); then
        "$@"
    elif have sudo; then
        sudo "$@"
    else
        die "this needs root, and there is no sudo: $*"
    fi
}

# conda_install NAME SPEC...: conda-forge's packages, in $cache/NAME.
conda_install() {
    local dir=$cache/$1
    shift
    say "installing $* from conda-forge into $dir"
    rm -rf "$dir"
    "$(conda_tool)" create --yes --quiet --prefix "$dir" --override-channels --channel conda-forge "$@" >&2 || {
        rm -rf "$dir"
        die "could not install $*"
    }
}

# system_install APT DNF BREW: the system's packages, as each package manager names them.
system_install() {
    local packages
    if have apt-get; then
        read -ra packages <<<"$1"
        say "installing $1 with apt-get"
        as_root apt-get update -qq >&2 || say "apt-get update failed; trying the lists at hand"
        as_root env DEBIAN_FRONTEND=noninteractive \
            apt-get install -qq --no-install-recommends -o DPkg::Lock::Timeout=120 "${packages[@]}" >/dev/null
    elif have dnf; then
        read -ra packages <<<"$2"
        say "installing $2 with dnf"
        as_root dnf install --assumeyes --quiet "${packages[@]}" >&2
    elif have brew && [[ -n $3 ]]; then
        read -ra packages <<<"$3"
        say "installing $3 with brew"
        brew install "${packages[@]}" >&2
    else
        false
    fi || die "could not install $1; install it by hand and try again"
}

# Debian starts a server as it installs it. The tests start their own.
disable_service() {
    if [[ -d /run/systemd/system ]]; then
        as_root systemctl disable --now "$1" >&2
    fi
}

# Below the ports that the test kit uses, and those that the kernel hands out.
random_port() { echo $((10000 + RANDOM % 10000)); }
