# shellcheck shell=bash
# Get or load through Guard, on redis-cli 7 or later and jq. Values are UTF-8 text.
#
#   get_or_load KEY COMMAND [ARG...]
#
# COMMAND prints the row, or nothing if there is none. get_or_load prints the value and returns 0,
# or returns 1 for no such row, 2 if COMMAND failed, or 3 if there is no value and no lease.

# Redefine this to add a host, a port or -c.
cache() { redis-cli "$@"; }

get_or_load() {
  local key=$1 deadline=$((SECONDS + ${GUARD_TIMEOUT:-15})) reply
  shift
  while ((SECONDS < deadline)); do
    # Each call has its own connection, so WAIT stalls nobody; BIND would end the lease at once.
    reply=$(cache -e --json GUARD.GET "$key" WAIT "$((deadline - SECONDS))s") || return 3
    case $(jq -r 'if .[0] == "retry" then .[2] else .[0] end' <<<"$reply") in
      hit | stale) jq -j '.[1]' <<<"$reply"; return ;;
      null) return 1 ;;
      lease) guard_fill "$key" "$(jq -r '.[1]' <<<"$reply")" "$@"; return ;;
      refresh)
        guard_fill "$key" "$(jq -r '.[2]' <<<"$reply")" "$@" >/dev/null &
        jq -j '.[1]' <<<"$reply"; return ;;
      loading | limit) sleep "$(jq '.[1] / 1000' <<<"$reply")" ;;
      *) return 3 ;;
    esac
  done
  return 3
}

guard_fill() {
  local key=$1 token=$2 value
  shift 2
  # The dot keeps trailing newlines, which $(...) would strip.
  if ! value=$("$@" && echo .); then
    cache GUARD.FAIL "$key" "$token" >/dev/null
    return 2
  elif [[ $value == . ]]; then
    cache GUARD.SETNULL "$key" LEASE "$token" >/dev/null
    return 1
  fi
  printf %s "${value%.}" | cache -X @value GUARD.SETJ "$key" @value LEASE "$token" >/dev/null
  printf %s "${value%.}"
}
