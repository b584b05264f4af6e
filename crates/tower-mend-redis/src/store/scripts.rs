//! The operations on a log, each atomic and on one key, so that a cluster can run them.
//!
//! A log is a hash. Its entries are the fields `0`, `1` and so on; the others are `log` (its id),
//! `length`, `writer`, `held` (when the lease ends, or 0 once it is released) and `followed` (until
//! when readers on other replicas count as present). Times are the server's, in milliseconds.

use std::sync::LazyLock;

use redis::Script;

/// Carries the address of each followed log that has changed.
pub(super) const CHANNEL: &str = "tower-mend:logs";

const STATE: &str = "
    local key, time = KEYS[1], redis.call('TIME')
    local now = time[1] * 1000 + math.floor(time[2] / 1000)
    local state = redis.call('HMGET', key, 'log', 'length', 'writer', 'held', 'followed')
    local log, length, writer = state[1], tonumber(state[2]), state[3]
    local is_held = (tonumber(state[4]) or 0) > now
    local is_followed = (tonumber(state[5]) or 0) > now
";

/// A writer's first four arguments are its lease.
const WRITER: &str = "
    local own_log, own_writer = ARGV[1], ARGV[2]
    local function hold(...)
        redis.call('HSET', key, 'held', ARGV[3] == '0' and 0 or now + ARGV[3], ...)
        redis.call('PEXPIRE', key, ARGV[4])
    end
";

/// Further arguments: the id of the log that may be replaced, and the first entry.
pub(super) static CREATE: LazyLock<Script> = LazyLock::new(|| {
    Script::new(&format!(
        "{STATE}{WRITER}
        if log and log ~= ARGV[5] and writer ~= own_writer then return 0 end
        redis.call('DEL', key)
        hold('log', own_log, 'writer', own_writer, 'length', 1, 0, ARGV[6])
        return 1"
    ))
});

/// Further argument: the length that the log must have, or nothing to claim it in any case.
pub(super) static CLAIM: LazyLock<Script> = LazyLock::new(|| {
    Script::new(&format!(
        "{STATE}{WRITER}
        if log ~= own_log then return false end
        if ARGV[5] and (is_held or length ~= tonumber(ARGV[5])) then return false end
        hold('writer', own_writer)
        return length"
    ))
});

/// Further arguments: the index, and the entry if there is one.
pub(super) static APPEND: LazyLock<Script> = LazyLock::new(|| {
    Script::new(&format!(
        "{STATE}{WRITER}
        local index, entry = tonumber(ARGV[5]), ARGV[6]
        if log ~= own_log then return 'lost' end
        if writer ~= own_writer then return 'fenced' end
        if length < index then return 'lost' end
        if entry and index == length then hold('length', index + 1, index, entry) else hold() end
        if not is_followed then return 'done' end
        redis.call('PUBLISH', '{CHANNEL}', key)
        return 'followed'"
    ))
});

/// What [`READ`] gives: the log's id, writer and length, the state of its lease, and the entries.
pub(super) type Tail = (u64, u64, u64, String, Vec<Vec<u8>>);

/// Argument: the first index. It gives at most 500 entries, so that Redis is never held up long.
pub(super) static READ: LazyLock<Script> = LazyLock::new(|| {
    Script::new(&format!(
        "{STATE}
        if not log then return false end
        redis.call('HSET', key, 'followed', now + 3000)
        local from, entries = tonumber(ARGV[1]), {{}}
        for index = from, math.min(length, from + 500) - 1 do
            entries[#entries + 1] = redis.call('HGET', key, index)
        end
        local lease = is_held and 'held' or state[4] == '0' and 'released' or 'lapsed'
        return {{log, writer, length, lease, entries}}"
    ))
});
