PRAGMA user_version = 1;
PRAGMA application_id = 1129337428;
BEGIN TRANSACTION;
CREATE TABLE blob_uses (run INTEGER NOT NULL, hash TEXT NOT NULL, PRIMARY KEY (run, hash))
    WITHOUT ROWID;
INSERT INTO "blob_uses" VALUES(1,'a05aa449f264d26ba45e1289c78cbdd7');
CREATE TABLE blobs (hash TEXT PRIMARY KEY, body TEXT NOT NULL);
INSERT INTO "blobs" VALUES('a05aa449f264d26ba45e1289c78cbdd7','{"main":{"kind":"workflow","spec":{"id":"main","steps":[{"id":"pay","timeout_s":0.1,"on_error":"continue","call":"hold_once"},{"id":"go","ask":"Go on?"}]},"folder":null,"classes":[]},"hold_once":{"kind":"function","spec":{"id":"hold_once"},"folder":null,"classes":[]}}');
CREATE TABLE events (
    key INTEGER PRIMARY KEY, ts REAL NOT NULL, type TEXT NOT NULL, path TEXT NOT NULL,
    data TEXT NOT NULL);
INSERT INTO "events" VALUES(4294967297,1.79855877965960907934e+09,'run.started','main','{"capability":"main","input":{}}');
INSERT INTO "events" VALUES(4294967298,1.79855877966007137291e+09,'run.pinned','main','{"@specs":"a05aa449f264d26ba45e1289c78cbdd7","settings":{"workspace":"/","mode":"sdk_native","dry_run":false,"models":{},"servers":{},"system_prompt":null,"replay":null,"stubs":[],"bounds":{},"trajectory_dir":null,"manifests":[],"skill_folders":[]}}');
INSERT INTO "events" VALUES(4294967299,1.79855877972386717792e+09,'call.started','main','{"capability":"main","kind":"workflow","input":{},"hash":"8db14c4396949b86c7da94ea4a8ea6ea"}');
INSERT INTO "events" VALUES(4294967300,1.79855877972402596479e+09,'step.started','main/pay','{"id":"pay","kind":"call"}');
INSERT INTO "events" VALUES(4294967301,1.79855877972713661195e+09,'call.started','main/pay','{"capability":"hold_once","kind":"function","input":{},"hash":"f82110d0cd89a1994d6ed70f4af79449","effect":"once"}');
INSERT INTO "events" VALUES(4294967302,1.79855877983298182484e+09,'call.finished','main/pay','{"status":"abandoned"}');
INSERT INTO "events" VALUES(4294967303,1.79855877983315348622e+09,'decision','main/pay','{"key":"spent","value":0.1}');
INSERT INTO "events" VALUES(4294967304,1.79855877983331251149e+09,'step.finished','main/pay','{"status":"failed","error":"main/pay: it took longer than timeout_s (0.1)","error_code":"TIMEOUT","causes":["main/pay","main/pay#spent"]}');
INSERT INTO "events" VALUES(4294967305,1.79855877983335638047e+09,'step.started','main/go','{"id":"go","kind":"ask"}');
INSERT INTO "events" VALUES(4294967306,1.79855877983351731307e+09,'wait.opened','main/go','{"id":"979bc0fd02","kind":"question","prompt":"Go on?","about":"9593f016fda321d38a0513d0dd8c8b96","schema":{"type":"string"}}');
INSERT INTO "events" VALUES(4294967307,1.79855877986737585066e+09,'run.waiting','main','{"waits":["979bc0fd02"]}');
CREATE TABLE runs (
    key INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT NOT NULL UNIQUE, capability TEXT NOT NULL,
    owner TEXT, status TEXT NOT NULL, created_at REAL NOT NULL, updated_at REAL NOT NULL,
    last_seq INTEGER NOT NULL DEFAULT 0, due_at REAL, cancel INTEGER NOT NULL DEFAULT 0,
    epoch INTEGER NOT NULL DEFAULT 0, holder TEXT, lease_until REAL NOT NULL DEFAULT 0);
INSERT INTO "runs" VALUES(1,'timed-out','main',NULL,'pending',1.79855877965960907934e+09,1.79855877986737585066e+09,11,NULL,0,4294967297,NULL,0.0);
CREATE TABLE waits (
    run INTEGER NOT NULL, id TEXT NOT NULL, seq INTEGER NOT NULL, answer TEXT,
    PRIMARY KEY (run, id));
INSERT INTO "waits" VALUES(1,'979bc0fd02',10,NULL);
CREATE INDEX runs_by_status ON runs (status);
CREATE INDEX runs_by_owner ON runs (owner) WHERE owner IS NOT NULL;
CREATE INDEX answered_waits ON waits (run) WHERE answer IS NOT NULL;
CREATE INDEX uses_by_blob ON blob_uses (hash)
;
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('runs',1);
COMMIT;
