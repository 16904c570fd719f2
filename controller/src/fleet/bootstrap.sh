# shellcheck shell=sh
# Starts `agent "$@"` on a host that may not have it. The controller sets the four variables, and pipes this to `sh -s`.
# The braces make the shell read all of it first, which leaves the rest of stdin to the agent.
{
    : "${version:?}" "${platform:?}" "${size:?}" "${digest:?}"
    fail() {
        echo "$*" >&2
        exit 2
    }
    is_intact() {
        [ -f "$1" ] && [ "$(sha256sum <"$1")" = "$digest  -" ]
    }

    case $(agent --version </dev/null 2>/dev/null) in
    "agent $version") exec agent "$@" ;;
    "agent "*) [ "$(uname -sm)" = "$platform" ] || exec agent "$@" ;;
    esac
    [ "$(uname -sm)" = "$platform" ] ||
        fail "this host is $(uname -sm), and the controller's agent is for $platform; install one in the host's PATH"
    command -v sha256sum >/dev/null || fail "this host has no sha256sum to check an agent with; install coreutils"

    # Named after the host, since replacing a file on NFS breaks the nodes that are running it.
    folder=${XDG_CACHE_HOME:-$HOME/.cache}/quartet/$(uname -n)
    if ! (umask 077 && mkdir -p "$folder" 2>/dev/null && [ -w "$folder" ]); then
        folder=$(mktemp -d) || fail "there is nowhere to put an agent; set XDG_CACHE_HOME on this host"
        trap 'rm -r "$folder"' EXIT
    fi
    agent=$folder/agent-$digest
    if ! is_intact "$agent"; then
        find "$folder" -name 'agent-*' -mtime +7 -exec rm -f {} +
        draft=$(mktemp "$agent.XXXXXX") || exit
        echo "quartet launcher: agent"
        if ! { head -c "$size" >"$draft" && is_intact "$draft" && chmod u+x "$draft" && mv -f "$draft" "$agent"; }; then
            rm -f "$draft"
            fail "the agent did not arrive intact in $folder; is that disk full?"
        fi
    fi
    [ -x "$agent" ] || fail "programs cannot run from $folder; set XDG_CACHE_HOME to a folder that is not noexec"
    touch "$agent"
    "$agent" "$@"
    exit
}
