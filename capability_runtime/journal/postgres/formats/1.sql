-- Locks are taken in one order, so that no two batches deadlock: the writer's receipt, runs by id,
-- the lock on all blobs, and blobs by hash. Names and values are JSON text, as `text.py` makes it.

CREATE SEQUENCE ticks;  -- for numbers that must only grow and never come again


-- Who is alive

-- Since when clients can reach this server. A crash or a failover empties an unlogged table.
CREATE UNLOGGED TABLE era (
    one boolean PRIMARY KEY DEFAULT true,
    server_start timestamptz NOT NULL,
    began timestamptz NOT NULL DEFAULT now());

CREATE UNLOGGED TABLE holders (id bigint PRIMARY KEY, pid int NOT NULL, seen_at timestamptz NOT NULL);

-- Their connection was closed while the server stayed up, and they have not come back.
CREATE VIEW departed AS
SELECT id FROM holders
WHERE seen_at BETWEEN (SELECT began FROM era) AND now() - interval '2 seconds'
    AND NOT EXISTS (SELECT FROM pg_stat_get_activity(holders.pid));


-- Journals

CREATE TABLE runs (
    key bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    id text COLLATE "C" NOT NULL UNIQUE,
    capability text NOT NULL,
    owner text,
    status text NOT NULL DEFAULT 'running',
    created_at float8 NOT NULL,
    updated_at float8 NOT NULL,
    last_seq int NOT NULL DEFAULT 0,
    due_at float8,
    cancel boolean NOT NULL DEFAULT false,
    answers int NOT NULL DEFAULT 0,
    -- From when it could move, if nobody were driving it.
    wake_at float8 GENERATED ALWAYS AS (CASE
        WHEN status = 'running' OR status = 'pending' AND (cancel OR answers > 0) THEN 0
        WHEN status = 'pending' THEN due_at END) STORED,
    epoch bigint,
    holder bigint,
    renewed_at timestamptz,
    lease interval
) WITH (fillfactor = 90, autovacuum_vacuum_scale_factor = 0.01);
CREATE INDEX runs_by_wake ON runs (wake_at) WHERE wake_at IS NOT NULL;
CREATE INDEX runs_by_status ON runs (status, key);
CREATE INDEX runs_by_owner ON runs (hashtextextended(owner, 0), key) WHERE owner IS NOT NULL;

-- Nobody could renew while the server was away, so each lease starts afresh with the era.
CREATE VIEW run_states AS
SELECT *, holder IS NOT NULL
    AND greatest(renewed_at, (SELECT began FROM era)) + lease > now()
    AND holder NOT IN (SELECT id FROM departed) AS active
FROM runs;

CREATE TABLE events (
    run bigint, seq int, ts float8 NOT NULL, type text NOT NULL, path text NOT NULL,
    data text NOT NULL, hashes text[], PRIMARY KEY (run, seq));

CREATE TABLE waits (run bigint, id text, seq int NOT NULL, answer text, PRIMARY KEY (run, id));

CREATE TABLE blobs (hash text COLLATE "C" PRIMARY KEY, body text NOT NULL);
CREATE TABLE blob_uses (run bigint, hash text COLLATE "C", PRIMARY KEY (run, hash));
CREATE INDEX uses_by_blob ON blob_uses (hash);

-- Each writer's last batch. One that is sent again gets the same results, and changes nothing.
CREATE TABLE receipts (
    holder bigint PRIMARY KEY, batch bigint NOT NULL DEFAULT 0, results bigint[],
    at timestamptz NOT NULL DEFAULT now());

CREATE UNLOGGED TABLE deltas (
    run bigint, n bigint DEFAULT nextval('ticks'), after int NOT NULL, ts float8 NOT NULL,
    type text NOT NULL, path text NOT NULL, data text NOT NULL, PRIMARY KEY (run, n));
CREATE INDEX partial_outputs ON deltas (run) WHERE type = 'output.partial';

-- The deltas before `seq` at this path, or with none at any, can go once watchers have had time.
CREATE UNLOGGED TABLE ended_turns (
    run bigint NOT NULL, path text, seq int NOT NULL, at timestamptz NOT NULL DEFAULT now());
CREATE INDEX ended_by_run ON ended_turns (run);

CREATE FUNCTION add_events(r runs, op jsonb) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    settled int := 0;
BEGIN
    INSERT INTO events
    SELECT r.key, (e->>0)::int, (e->>1)::float8, e->>2, e->>3, e->>4, string_to_array(e->>5, ' ')
    FROM jsonb_array_elements(op->'events') e;
    IF op ? 'hashes' THEN
        INSERT INTO blob_uses SELECT r.key, jsonb_array_elements_text(op->'hashes')
        ON CONFLICT DO NOTHING;
    END IF;
    IF op ? 'closed' THEN
        WITH closed AS (
            DELETE FROM waits
            WHERE run = r.key AND id = ANY (ARRAY(SELECT jsonb_array_elements_text(op->'closed')))
            RETURNING answer)
        SELECT count(answer) INTO settled FROM closed;
    END IF;
    IF op ? 'opened' THEN
        INSERT INTO waits SELECT r.key, key, value::int FROM jsonb_each_text(op->'opened');
    END IF;
    IF op ? 'turns' THEN
        INSERT INTO ended_turns SELECT r.key, key, value::int FROM jsonb_each_text(op->'turns');
    END IF;
    UPDATE runs SET
        last_seq = coalesce((op->'events'->-1->>0)::int, last_seq),
        updated_at = coalesce((op->'events'->-1->>1)::float8, updated_at),
        status = coalesce(op->>'status', status),
        due_at = CASE WHEN op ? 'status' THEN (op->>'due_at')::float8 ELSE due_at END,
        cancel = cancel AND NOT op ? 'ends_run',
        answers = answers - settled,
        epoch = r.epoch, holder = r.holder, renewed_at = r.renewed_at, lease = r.lease
    WHERE key = r.key;
END $$;

CREATE FUNCTION end_turns(run_key bigint) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO ended_turns
    SELECT run, NULL, after + 1 FROM deltas WHERE run = run_key ORDER BY n DESC LIMIT 1;
END $$;

-- Gives 0 for no, more for yes (a new lease's epoch), and NULL if the lease has been lost.
CREATE FUNCTION apply(me bigint, op jsonb) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    verb text := op->>'verb';
    r runs;
    follows boolean;
BEGIN
    IF verb = 'create' THEN
        INSERT INTO runs (id, capability, owner, created_at, updated_at)
        VALUES (op->>'run', op->>'capability', op->>'owner', (op->'events'->0->>1)::float8, 0)
        ON CONFLICT (id) DO NOTHING RETURNING * INTO r;
    ELSE
        -- Whatever changes a run holds its row: that orders claims, and parking against mail.
        SELECT * INTO r FROM runs WHERE id = op->>'run' FOR UPDATE;
    END IF;
    -- A holder's events fail to follow only if the server has lost commits, as in a failover.
    follows := coalesce((op->'events'->0->>0)::int = r.last_seq + 1, true);
    IF op ? 'epoch' AND (r.holder IS NULL OR r.epoch <> (op->>'epoch')::bigint OR NOT follows) THEN
        RETURN NULL;
    ELSIF r.key IS NULL THEN
        RETURN 0;
    END IF;

    CASE verb
    WHEN 'append' THEN
        PERFORM add_events(r, op);
    WHEN 'create', 'claim' THEN
        IF verb = 'claim' THEN
            IF NOT follows OR (SELECT active FROM run_states WHERE key = r.key) THEN
                RETURN 0;
            END IF;
            DELETE FROM deltas WHERE run = r.key AND after > r.last_seq;  -- of events never stored
            PERFORM end_turns(r.key);
        END IF;
        r.epoch := nextval('ticks');
        r.holder := me;
        r.renewed_at := clock_timestamp();
        r.lease := make_interval(secs => (op->>'lease_s')::float8);
        PERFORM add_events(r, op);
        RETURN r.epoch;
    WHEN 'release' THEN
        IF op->>'status' = 'pending' AND (r.cancel OR r.answers > 0) THEN
            RETURN 0;
        END IF;
        r.holder := NULL;
        PERFORM add_events(r, op), end_turns(r.key);
    WHEN 'renew' THEN
        UPDATE runs SET
            holder = me, renewed_at = clock_timestamp(),
            lease = make_interval(secs => (op->>'lease_s')::float8)
        WHERE key = r.key;
    WHEN 'publish' THEN
        IF r.holder IS DISTINCT FROM me THEN
            RETURN 0;
        END IF;
        DELETE FROM deltas WHERE run = r.key AND type = 'output.partial' AND path IN (
            SELECT d->>3 FROM jsonb_array_elements(op->'deltas') d WHERE d->>2 = 'output.partial');
        INSERT INTO deltas (run, after, ts, type, path, data)
        SELECT r.key, (d->>0)::int, (d->>1)::float8, d->>2, d->>3, d->>4
        FROM jsonb_array_elements(op->'deltas') d;
    WHEN 'post' THEN
        IF r.status NOT IN ('running', 'pending') THEN
            RETURN 0;
        ELSIF NOT op ? 'wait' THEN
            UPDATE runs SET cancel = true WHERE key = r.key;
            RETURN 1;
        END IF;
        UPDATE waits SET answer = op->>'answer'
        WHERE run = r.key AND id = op->>'wait' AND answer IS NULL;
        IF NOT FOUND THEN
            RETURN 0;
        END IF;
        UPDATE runs SET answers = answers + 1 WHERE key = r.key;
    WHEN 'delete' THEN
        IF r.last_seq <> (op->>'last_seq')::int
            OR (SELECT active FROM run_states WHERE key = r.key) THEN
            RETURN 0;
        END IF;
        DELETE FROM events WHERE run = r.key;
        DELETE FROM waits WHERE run = r.key;
        DELETE FROM deltas WHERE run = r.key;
        DELETE FROM runs WHERE key = r.key;
        RETURN r.key;
    END CASE;
    RETURN 1;
END $$;

-- `ops` come sorted by their run's id. `bodies` are the blobs that their events may need.
CREATE FUNCTION write_batch(me bigint, number bigint, ops jsonb, hashes text[], bodies text[])
RETURNS bigint[] LANGUAGE plpgsql AS $$
DECLARE
    blob_lock CONSTANT bigint := x'4350525400000002'::bigint;
    receipt receipts;
    op jsonb;
    outcome bigint;
    outcomes bigint[] := '{}';
    deleted bigint[] := '{}';
    unused text[];
    only_deltas boolean := true;
BEGIN
    INSERT INTO receipts VALUES (me) ON CONFLICT DO NOTHING;
    SELECT * INTO receipt FROM receipts WHERE holder = me FOR UPDATE;
    IF receipt.batch >= number THEN
        RETURN receipt.results;
    END IF;
    FOR op IN SELECT jsonb_array_elements(ops) LOOP
        outcome := apply(me, op);
        outcomes := outcomes || outcome;
        only_deltas := only_deltas AND op->>'verb' = 'publish';
        IF op->>'verb' = 'delete' AND outcome > 0 THEN
            deleted := deleted || outcome;
        END IF;
    END LOOP;

    -- A clean-up waits for those that may have found a blob there and not yet committed its use.
    IF cardinality(deleted) > 0 THEN
        PERFORM pg_advisory_xact_lock(blob_lock);
        WITH uses AS (DELETE FROM blob_uses WHERE run = ANY (deleted) RETURNING hash)
        SELECT array_agg(hash) INTO unused FROM uses;
        DELETE FROM blobs WHERE hash = ANY (unused)
            AND (SELECT run FROM blob_uses WHERE hash = blobs.hash LIMIT 1) IS NULL;
    ELSIF cardinality(hashes) > 0 THEN
        PERFORM pg_advisory_xact_lock_shared(blob_lock);
    END IF;
    IF cardinality(hashes) > 0 THEN
        INSERT INTO blobs SELECT * FROM unnest(hashes, bodies) AS new (hash, body)
        WHERE (SELECT run FROM blob_uses WHERE hash = new.hash LIMIT 1) IS NOT NULL
        ORDER BY hash ON CONFLICT DO NOTHING;
    END IF;

    UPDATE receipts SET batch = number, results = outcomes, at = now() WHERE holder = me;
    IF only_deltas THEN
        SET LOCAL synchronous_commit = off;
    END IF;
    RETURN outcomes;
END $$;

-- It skips what others have locked, so it needs no place in the order of locks.
CREATE FUNCTION sweep() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF NOT pg_try_advisory_xact_lock(x'4350525400000003'::bigint) THEN
        RETURN;
    END IF;
    WITH ended AS (DELETE FROM ended_turns WHERE at < now() - interval '5 seconds' RETURNING *)
    DELETE FROM deltas WHERE (run, n) IN (
        SELECT d.run, d.n FROM ended JOIN deltas d ON d.run = ended.run
        WHERE d.after < ended.seq AND d.path = coalesce(ended.path, d.path)
        FOR UPDATE OF d SKIP LOCKED);
    DELETE FROM holders WHERE id IN (
        SELECT id FROM holders WHERE seen_at < now() - interval '1 hour' FOR UPDATE SKIP LOCKED);
    DELETE FROM receipts WHERE holder IN (
        SELECT holder FROM receipts
        WHERE greatest(at, (SELECT began FROM era)) < now() - interval '1 day'
        FOR UPDATE SKIP LOCKED);
END $$;


-- Locks that are rows, so that they take no connection and outlast a restart

CREATE TABLE locks (
    name text PRIMARY KEY, holder bigint NOT NULL, token bigint NOT NULL,
    writes int NOT NULL DEFAULT 0);

CREATE FUNCTION take_lock(wanted text, me bigint, my_token bigint)
RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM locks WHERE name = wanted AND token <> my_token AND (
        holder = me
        OR holder IN (SELECT id FROM departed)
        OR greatest((SELECT seen_at FROM holders WHERE id = holder), (SELECT began FROM era))
            < now() - interval '30 seconds');
    INSERT INTO locks VALUES (wanted, me, my_token) ON CONFLICT DO NOTHING;
    RETURN EXISTS (SELECT FROM locks WHERE name = wanted AND token = my_token);
END $$;

-- The fence that each write under a lock passes. False if this very write has been made already.
CREATE FUNCTION is_new_write(held text, my_token bigint, number int)
RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    PERFORM FROM locks WHERE name = held AND token = my_token FOR UPDATE;
    IF NOT FOUND THEN
        RAISE 'this process was out of reach for so long that another has taken its lock';
    END IF;
    UPDATE locks SET writes = number WHERE name = held AND writes < number;
    RETURN FOUND;
END $$;


-- Sessions. `name` is a hash of the workspace, the owner and the id, which may be of any length.

CREATE TABLE sessions (
    key bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, name text NOT NULL UNIQUE,
    workspace text NOT NULL, owner text, id text NOT NULL, length int NOT NULL,
    updated_at timestamptz NOT NULL DEFAULT clock_timestamp());
CREATE INDEX sessions_by_owner ON sessions (hashtextextended(owner, 0));

CREATE TABLE session_lines (
    session bigint REFERENCES sessions ON DELETE CASCADE, number int, entry text NOT NULL,
    PRIMARY KEY (session, number));

CREATE TABLE replaced_lines (
    name text NOT NULL, session bigint NOT NULL, number int NOT NULL, entry text NOT NULL);
CREATE INDEX replaced_by_name ON replaced_lines (name);

CREATE FUNCTION append_session(hash text, in_workspace text, of_owner text, its_id text, entries text[])
RETURNS void LANGUAGE sql AS $$
    WITH it AS (
        INSERT INTO sessions (name, workspace, owner, id, length)
        VALUES (hash, in_workspace, of_owner, its_id, cardinality(entries))
        ON CONFLICT (name) DO UPDATE
        SET length = sessions.length + excluded.length, updated_at = excluded.updated_at
        RETURNING key, length)
    INSERT INTO session_lines
    SELECT key, length - cardinality(entries) + n, entry
    FROM it, unnest(entries) WITH ORDINALITY AS new (entry, n);
$$;

CREATE FUNCTION replace_session(hash text, in_workspace text, of_owner text, its_id text, entries text[])
RETURNS void LANGUAGE sql AS $$
    INSERT INTO replaced_lines
    SELECT name, key, number, entry FROM sessions JOIN session_lines ON session = key WHERE name = hash;
    DELETE FROM sessions WHERE name = hash;
    SELECT append_session(hash, in_workspace, of_owner, its_id, entries);
$$;

CREATE FUNCTION delete_session(hash text) RETURNS void LANGUAGE sql AS $$
    DELETE FROM replaced_lines WHERE name = hash;
    DELETE FROM sessions WHERE name = hash;
$$;


-- Skills. A shelf is one owner's, or nobody's, and is named by a hash of that.

CREATE TABLE shelves (shelf text PRIMARY KEY, owner text, revision bigint NOT NULL DEFAULT 0);

CREATE TABLE skills (
    shelf text, name text, source text NOT NULL, skill text NOT NULL, PRIMARY KEY (shelf, name));

CREATE TABLE skill_records (
    shelf text, skill text, subject text, n bigint NOT NULL DEFAULT nextval('ticks'),
    record text NOT NULL, PRIMARY KEY (shelf, skill, subject));

CREATE FUNCTION save_skill(its_shelf text, of_owner text, its_name text, its_source text, whole text)
RETURNS void LANGUAGE sql AS $$
    INSERT INTO shelves VALUES (its_shelf, of_owner, nextval('ticks'))
    ON CONFLICT (shelf) DO UPDATE SET revision = excluded.revision;
    INSERT INTO skills VALUES (its_shelf, its_name, its_source, whole)
    ON CONFLICT (shelf, name) DO UPDATE SET source = excluded.source, skill = excluded.skill;
$$;

CREATE FUNCTION delete_skill(its_shelf text, its_name text, name_hash text)
RETURNS void LANGUAGE sql AS $$
    UPDATE shelves SET revision = nextval('ticks') WHERE shelf = its_shelf;
    DELETE FROM skills WHERE shelf = its_shelf AND name = its_name;
    DELETE FROM skill_records WHERE shelf = its_shelf AND skill = name_hash;
$$;


DO $$ BEGIN
    ALTER TABLE blobs ALTER body SET COMPRESSION lz4;
    ALTER TABLE session_lines ALTER entry SET COMPRESSION lz4;
EXCEPTION WHEN feature_not_supported THEN  -- a server built without it uses its slower default
END $$;
