-- Format 1. It runs as the body of one block, so it is there whole or not at all. See docs/internals/postgres.md.

CREATE TABLE stowage.state (
    format integer NOT NULL,
    compacted bigint NOT NULL,
    -- What the changes up to here have made obsolete is deleted.
    swept bigint NOT NULL
);
INSERT INTO stowage.state VALUES (1, 0, 0);

-- One row for each revision. A deletion has no value, and a creation no previous revision.
CREATE TABLE stowage.log (
    revision bigint PRIMARY KEY,
    previous bigint,
    written timestamptz NOT NULL,
    expires timestamptz,
    key bytea NOT NULL,
    value bytea
) WITH (toast_tuple_target = 8160, autovacuum_vacuum_scale_factor = 0.02, toast.autovacuum_vacuum_scale_factor = 0.02);
CREATE INDEX log_by_key ON stowage.log (key, revision);

-- The last change of each key. No index has the revision, so that an update stays in its page.
CREATE TABLE stowage.keys (
    revision bigint NOT NULL,
    -- As in etcd, the writes since its creation. 0 for a key that is deleted.
    version bigint NOT NULL,
    expires timestamptz,
    key bytea PRIMARY KEY
) WITH (fillfactor = 70, autovacuum_vacuum_scale_factor = 0.02);
CREATE INDEX keys_by_expiry ON stowage.keys (expires) WHERE expires IS NOT NULL;

-- Unlogged, so that it is empty after a crash, a promotion and the restore of a base backup or a disk's snapshot.
CREATE UNLOGGED TABLE stowage.incarnation (id text NOT NULL);

-- A copy of a database has the same OIDs, but for its own.
CREATE FUNCTION stowage.place() RETURNS text LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN concat_ws('/', (SELECT oid FROM pg_database WHERE datname = current_database()), 'stowage.log'::regclass::oid);
END $$;

-- It changes with all that a caller has checked before its first call. A table that is made unlogged gets a new file.
CREATE FUNCTION stowage.instance() RETURNS text LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN concat_ws('/', (SELECT id FROM stowage.incarnation), stowage.place(), extract(epoch FROM pg_postmaster_start_time()),
        pg_relation_filenode('stowage.log'), pg_relation_filenode('stowage.keys'), pg_relation_filenode('stowage.state'),
        current_setting('fsync'), current_setting('full_page_writes'),
        current_setting('transaction_isolation'), current_setting('transaction_read_only'));
END $$;

-- Each call says whom it means to ask, since a pooler can change the server under an open connection.
CREATE FUNCTION stowage.latest(instance text, reached bigint) RETURNS bigint LANGUAGE plpgsql STABLE AS $$
DECLARE
    latest bigint := coalesce((SELECT revision FROM stowage.log ORDER BY revision DESC LIMIT 1), 1);
BEGIN
    IF latest < reached OR instance <> stowage.instance() THEN
        RAISE 'it has been restarted, restored or reconfigured' USING ERRCODE = 'ST001';
    END IF;
    RETURN latest;
END $$;

-- Only a caller that was in contact until an unclean stop, and finds all that it had seen, can tell it for a crash.
CREATE FUNCTION stowage.identify(
    known_lineage text, known_incarnation text, reached bigint, was_in_contact boolean, may_write boolean,
    OUT lineage text, OUT incarnation text, OUT cluster_id bigint, OUT instance text, OUT latest bigint
) LANGUAGE plpgsql AS $$
DECLARE
    is_known boolean;
BEGIN
    IF may_write THEN
        LOCK stowage.incarnation IN SHARE ROW EXCLUSIVE MODE;
    END IF;
    lineage := concat_ws('/', (pg_control_system()).system_identifier,
        left(pg_walfile_name(pg_current_wal_insert_lsn()), 8), stowage.place());
    incarnation := (SELECT id FROM stowage.incarnation);
    latest := stowage.latest(NULL, 0);
    is_known := was_in_contact AND lineage = known_lineage AND latest >= reached;
    IF may_write AND (incarnation IS NULL OR incarnation = known_incarnation AND latest < reached) THEN
        incarnation := coalesce(CASE WHEN is_known THEN known_incarnation END, gen_random_uuid()::text);
        DELETE FROM stowage.incarnation;
        INSERT INTO stowage.incarnation VALUES (incarnation);
    END IF;
    IF incarnation IS NULL THEN
        RAISE 'it has crashed or been restored, and only a server that may write can settle which; start one';
    END IF;
    cluster_id := hashtextextended(concat_ws('/', lineage, incarnation), 0);
    instance := stowage.instance();
END $$;

-- 0 for a key that is absent.
CREATE FUNCTION stowage.modified(wanted bytea) RETURNS bigint LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN coalesce((SELECT revision FROM stowage.keys WHERE key = wanted AND version > 0), 0);
END $$;

CREATE FUNCTION stowage.keys_at(low bytea, high bytea, at bigint) RETURNS TABLE (key bytea, revision bigint)
LANGUAGE sql STABLE AS $$
    SELECT * FROM (
        SELECT k.key, CASE
            WHEN k.revision <= at THEN CASE WHEN k.version > 0 THEN k.revision END
            -- With `=`, the planner could walk the whole log by revision.
            ELSE (SELECT CASE WHEN l.value IS NOT NULL THEN l.revision END FROM stowage.log l
                WHERE (l.key, l.revision) <= (k.key, at) AND l.key >= k.key ORDER BY l.key DESC, l.revision DESC LIMIT 1)
        END AS revision
        FROM stowage.keys k WHERE k.key >= low AND k.key < high ORDER BY k.key OFFSET 0
    ) found WHERE found.revision IS NOT NULL
$$;

-- Gives the entries, and then a row without a key. `known_*` is an earlier count of a range that ends where this one
-- does and starts no later, from which only what differs has to be counted.
CREATE FUNCTION stowage.read(
    instance text, reached bigint, low bytea, high bytea, at bigint, max_entries bigint, max_bytes bigint,
    keys_only boolean, modified_after bigint, guard_key bytea, guard_revision bigint,
    known_low bytea, known_at bigint, known_count bigint
) RETURNS TABLE (
    key bytea, value bytea, revision bigint, millis_left bigint, total bigint, compacted bigint, is_fenced boolean
) LANGUAGE plpgsql STABLE AS $$
DECLARE
    latest bigint := stowage.latest(instance, reached);
    floor bigint := (SELECT s.compacted FROM stowage.state s);
    has_failed_guard boolean := guard_key IS NOT NULL AND stowage.modified(guard_key) <> guard_revision;
    entries bigint := 0;
    bytes bigint := 0;
    is_whole boolean := modified_after = 0 AND max_entries > 0;
BEGIN
    at := coalesce(at, latest);
    IF NOT has_failed_guard AND at BETWEEN floor AND latest THEN
        IF max_entries > 0 THEN
            FOR key, value, revision, millis_left IN
                SELECT k.key, CASE WHEN keys_only THEN '' ELSE l.value END, k.revision,
                    ceil(extract(epoch FROM l.expires - statement_timestamp()) * 1000)
                FROM stowage.keys_at(low, high, at) k,
                    LATERAL (SELECT * FROM stowage.log l WHERE l.revision = k.revision OFFSET 0) l
                WHERE k.revision > modified_after ORDER BY k.key
            LOOP
                bytes := bytes + octet_length(value);
                IF entries = max_entries OR entries > 0 AND bytes > max_bytes THEN
                    is_whole := false;
                    EXIT;
                END IF;
                entries := entries + 1;
                RETURN NEXT;
            END LOOP;
        END IF;
        IF is_whole THEN
            total := entries;
        ELSIF known_at >= floor AND abs(at - known_at) < greatest(known_count, 1000) THEN
            total := known_count - (SELECT count(*) FROM stowage.keys_at(known_low, low, at)) + sign(at - known_at)::bigint * (
                SELECT count(*) FILTER (WHERE l.previous IS NULL) - count(*) FILTER (WHERE l.value IS NULL)
                FROM (SELECT * FROM stowage.log l
                    WHERE l.revision > least(at, known_at) AND l.revision <= greatest(at, known_at) OFFSET 0) l
                WHERE l.key >= known_low AND l.key < high);
        ELSE
            total := (SELECT count(*) FROM stowage.keys_at(low, high, at));
        END IF;
    END IF;
    key := NULL; value := NULL; revision := latest; compacted := floor; is_fenced := has_failed_guard;
    RETURN NEXT;
END $$;

-- Gives the changes after a revision, and then a row without a key: the revision through which they are all.
-- Without `low` and `high`, those of every key.
CREATE FUNCTION stowage.changes(instance text, reached bigint, low bytea, high bytea, after bigint)
RETURNS TABLE (
    key bytea, value bytea, revision bigint, previous bigint, previous_value bytea, latest bigint, compacted bigint
) LANGUAGE plpgsql STABLE AS $$
DECLARE
    head bigint := stowage.latest(instance, reached);
    floor bigint := (SELECT s.compacted FROM stowage.state s);
    through bigint := least(head, least(after, head) + 10000);
    bytes bigint := 0;
BEGIN
    IF after >= floor AND after < head THEN
        FOR key, value, revision, previous, previous_value IN
            SELECT l.key, l.value, l.revision, l.previous, (SELECT p.value FROM stowage.log p WHERE p.revision = l.previous)
            FROM stowage.log l
            WHERE l.revision > after AND l.revision <= through AND (low IS NULL OR l.key >= low AND l.key < high)
            ORDER BY l.revision
        LOOP
            RETURN NEXT;
            bytes := bytes + 200 + coalesce(octet_length(value), 0) + coalesce(octet_length(previous_value), 0);
            IF bytes > 512 * 1024 THEN
                through := revision;
                EXIT;
            END IF;
        END LOOP;
    END IF;
    key := NULL; value := NULL; previous_value := NULL; revision := through; latest := head; compacted := floor;
    RETURN NEXT;
END $$;

-- Gives a row for each write. The lock lasts until the commit shows, so revisions are in the order of commits and have
-- no gap. A write that `continues` has the guard of the one before it. A negative TTL keeps the key's expiry.
CREATE FUNCTION stowage.write(
    instance text, reached bigint, keys bytea[], "values" bytea[], expected bigint[],
    ttl_millis bigint[], guard_keys bytea[], guard_revisions bigint[], continues boolean[]
) RETURNS TABLE (outcome text, latest bigint, previous bigint, previous_value bytea) LANGUAGE plpgsql AS $$
DECLARE
    w record;
    old stowage.keys;
    first bigint;
    is_fenced boolean;
    expiry timestamptz;
    -- The answer leaves before the commit. If it fits the socket, a caller that hangs cannot keep the lock.
    room bigint := 96 * 1024;
BEGIN
    IF current_setting('synchronous_commit') IN ('off', 'local') THEN
        PERFORM set_config('synchronous_commit', 'on', true);
    END IF;
    PERFORM pg_advisory_xact_lock(1937010551, 1);
    first := stowage.latest(instance, reached);
    latest := first;
    FOR w IN SELECT * FROM unnest(keys, "values", expected, ttl_millis, guard_keys, guard_revisions, continues)
        AS given (key, value, expected, ttl, guard_key, guard_revision, continues)
    LOOP
        IF NOT w.continues THEN
            is_fenced := w.guard_key IS NOT NULL AND stowage.modified(w.guard_key) <> w.guard_revision;
        END IF;
        SELECT * INTO old FROM stowage.keys k WHERE k.key = w.key;
        previous := CASE WHEN old.version > 0 THEN old.revision END;
        previous_value := NULL;
        IF is_fenced THEN
            outcome := 'fenced';
        ELSIF w.expected <> coalesce(previous, 0) THEN
            outcome := 'lost';
        ELSIF w.value IS NULL AND previous IS NULL THEN
            outcome := 'unchanged';
        ELSE
            outcome := 'written';
            latest := latest + 1;
            expiry := CASE WHEN w.ttl < 0 THEN old.expires ELSE clock_timestamp() + w.ttl * interval '1 ms' END;
            INSERT INTO stowage.log VALUES (latest, previous, clock_timestamp(), expiry, w.key, w.value);
            IF old.key IS NULL THEN
                INSERT INTO stowage.keys VALUES (latest, 1, expiry, w.key);
            ELSE
                -- A sweep may just have taken the row of a deleted key.
                INSERT INTO stowage.keys VALUES (latest, CASE WHEN w.value IS NULL THEN 0 ELSE old.version + 1 END, expiry, w.key)
                ON CONFLICT (key) DO UPDATE SET revision = excluded.revision, version = excluded.version, expires = excluded.expires;
            END IF;
        END IF;
        IF previous IS NOT NULL AND outcome <> 'fenced' THEN
            previous_value := (SELECT l.value FROM stowage.log l WHERE l.revision = write.previous AND octet_length(l.value) <= room);
            room := room - coalesce(octet_length(previous_value), 0);
        END IF;
        RETURN NEXT;
    END LOOP;
    IF latest > first THEN
        PERFORM pg_notify('stowage', latest::text);
    END IF;
END $$;

CREATE FUNCTION stowage.compact(instance text, reached bigint, revision bigint) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    latest bigint := stowage.latest(instance, reached);
BEGIN
    UPDATE stowage.state SET compacted = revision WHERE revision > compacted AND revision <= latest;
    RETURN latest;
END $$;

-- One small step of compaction, unless another caller is at it. True if more is due. It keeps no writer waiting.
CREATE FUNCTION stowage.sweep(instance text, reached bigint, kept_millis bigint) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    step CONSTANT bigint := 1000;
    latest bigint := stowage.latest(instance, reached);
    s stowage.state;
    due bigint;
    through bigint;
    change record;
BEGIN
    IF NOT pg_try_advisory_xact_lock(1937010551, 2) THEN
        RETURN false;
    END IF;
    SELECT * INTO s FROM stowage.state;
    due := s.compacted;
    FOR change IN SELECT l.revision, l.written FROM stowage.log l
        WHERE l.revision > s.compacted AND l.revision <= s.compacted + step ORDER BY l.revision
    LOOP
        EXIT WHEN kept_millis IS NULL OR change.written > statement_timestamp() - kept_millis * interval '1 ms';
        due := change.revision;
    END LOOP;
    -- The last row stays, since it says what the latest revision is.
    through := greatest(s.swept, least(due, latest - 1, s.swept + step));
    FOR change IN SELECT l.revision, l.previous, l.key, l.value IS NULL AS is_deletion FROM stowage.log l
        WHERE l.revision > s.swept AND l.revision <= through AND l.previous IS NOT NULL
    LOOP
        DELETE FROM stowage.log l WHERE l.revision = change.previous;
        IF change.is_deletion THEN
            DELETE FROM stowage.log l WHERE l.revision = change.revision;
            -- A writer that has the row is creating the key again, and to wait for it could deadlock.
            DELETE FROM stowage.keys WHERE ctid = (SELECT k.ctid FROM stowage.keys k
                WHERE k.key = change.key AND k.revision = change.revision FOR UPDATE SKIP LOCKED);
        END IF;
    END LOOP;
    IF due > s.compacted OR through > s.swept THEN
        UPDATE stowage.state SET compacted = greatest(compacted, due), swept = through;
    END IF;
    RETURN due = s.compacted + step OR through = s.swept + step;
END $$;

CREATE FUNCTION stowage.expired(instance text, reached bigint, most bigint) RETURNS TABLE (key bytea, revision bigint)
LANGUAGE plpgsql STABLE AS $$
BEGIN
    PERFORM stowage.latest(instance, reached);
    RETURN QUERY SELECT k.key, k.revision FROM stowage.keys k
        WHERE k.expires <= statement_timestamp() ORDER BY k.expires LIMIT most;
END $$;

CREATE FUNCTION stowage.key_version(instance text, reached bigint, wanted bytea) RETURNS TABLE (version bigint, revision bigint)
LANGUAGE plpgsql STABLE AS $$
BEGIN
    PERFORM stowage.latest(instance, reached);
    RETURN QUERY SELECT k.version, k.revision FROM stowage.keys k WHERE k.key = wanted AND k.version > 0;
END $$;

-- Plans are kept for as long as a connection, so they must not depend on how large the tables were when they were made.
FOREACH function_name IN ARRAY ARRAY['identify', 'read', 'changes', 'write', 'compact', 'sweep', 'expired', 'key_version'] LOOP
    EXECUTE format('ALTER FUNCTION stowage.%I SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off '
        'SET jit = off SET plan_cache_mode = force_generic_plan', function_name);
END LOOP;
