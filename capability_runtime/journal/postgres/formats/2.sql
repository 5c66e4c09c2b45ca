DROP VIEW run_states;  -- made again below, with the new columns

ALTER TABLE runs ADD COLUMN warnings int NOT NULL DEFAULT 0;
CREATE INDEX runs_with_warnings ON runs (key) WHERE warnings > 0;

-- The planner's statistics keep samples of a column's values, which would outlast their rows.
-- Giving a column the type that it has drops its samples, and rewrites no table.
DO $$
DECLARE
    col record;
BEGIN
    FOR col IN
        SELECT attrelid::regclass AS tab, attname, attcollation::regcollation AS coll, attcompression
        FROM pg_attribute JOIN (VALUES
            ('runs', '{id, owner}'), ('events', '{path, data}'), ('waits', '{answer}'),
            ('blobs', '{body}'), ('deltas', '{path, data}'), ('ended_turns', '{path}'),
            ('sessions', '{id, owner}'), ('session_lines', '{entry}'), ('replaced_lines', '{entry}'),
            ('shelves', '{owner}'), ('skills', '{name, source, skill}'), ('skill_records', '{record}')
        ) AS private (name, columns)
        ON attrelid = name::regclass AND attname = ANY (columns::name[])
    LOOP
        EXECUTE format('ALTER TABLE %s ALTER %I TYPE text COLLATE %s', col.tab, col.attname, col.coll);
        EXECUTE format('ALTER TABLE %s ALTER %I SET STATISTICS 0', col.tab, col.attname);
        IF col.attcompression = 'l' THEN
            EXECUTE format('ALTER TABLE %s ALTER %I SET COMPRESSION lz4', col.tab, col.attname);
        END IF;
    END LOOP;
END $$;

-- Nobody could renew while the server was away, so each lease starts afresh with the era.
CREATE VIEW run_states AS
SELECT *, holder IS NOT NULL
    AND greatest(renewed_at, (SELECT began FROM era)) + lease > now()
    AND holder NOT IN (SELECT id FROM departed) AS active
FROM runs;

-- As in format 1, but it also keeps the count of warnings.
CREATE OR REPLACE FUNCTION add_events(r runs, op jsonb) RETURNS void LANGUAGE plpgsql AS $$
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
        warnings = coalesce((op->>'warnings')::int, warnings),
        epoch = r.epoch, holder = r.holder, renewed_at = r.renewed_at, lease = r.lease
    WHERE key = r.key;
END $$;
