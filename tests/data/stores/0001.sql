-- Written by `python -m tests.support.filled`.
BEGIN TRANSACTION;
CREATE TABLE counters (
	name TEXT NOT NULL, 
	value BIGINT NOT NULL, 
	PRIMARY KEY (name)
);
INSERT INTO "counters" VALUES('job',5);
CREATE TABLE decisions (
	id INTEGER NOT NULL, 
	pool TEXT NOT NULL, 
	group_name TEXT NOT NULL, 
	at DOUBLE NOT NULL, 
	desired INTEGER NOT NULL, 
	reasons JSON NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "decisions" VALUES(1,'tasks','default',1.79822785371928477293e+09,0,'["Rule load reads 0 and proposes no workers."]');
INSERT INTO "decisions" VALUES(2,'paused','default',1.79822785373687553398e+09,0,'["Rule load reads 0 and proposes no workers.", "Rule sent reads 0 and proposes no workers."]');
INSERT INTO "decisions" VALUES(3,'api','default',1.79822785379206085201e+09,1,'["There are no requests, which needs 0 workers.", "min_replicas raises 0 to 1."]');
INSERT INTO "decisions" VALUES(4,'consumers','default',1.7982278539045054912e+09,0,'["There is no plan at present."]');
INSERT INTO "decisions" VALUES(5,'etl','scheduler',1.79822785417047166824e+09,1,'["Programs must be able to connect, which needs 1 worker."]');
INSERT INTO "decisions" VALUES(6,'etl','default',1.79822785417310547833e+09,0,'["The scheduler has not reported, which needs 0 workers."]');
INSERT INTO "decisions" VALUES(8,'tasks','default',1.79822785576862931248e+09,1,'["Rule load reads 1; at 1 for each worker, it proposes 1."]');
INSERT INTO "decisions" VALUES(9,'solvers','wing/solve',1.79822785590368390083e+09,1,'["It has learnt that jobs arrive at 20 a minute. Jobs are at 1 waiting and 0 running; none has been timed yet, so it begins with a few workers, which needs 1 worker."]');
INSERT INTO "decisions" VALUES(10,'consumers','default',1.7982278559812088013e+09,1,'["3 vreplicas are pending, which needs 1 worker."]');
INSERT INTO "decisions" VALUES(11,'etl','default',1.79822786485798048975e+09,1,'["1 task is ready and 0 running, which needs 1 worker."]');
INSERT INTO "decisions" VALUES(12,'tasks','default',1.79822786551687383658e+09,0,'["Rule load reads 0 and proposes no workers."]');
INSERT INTO "decisions" VALUES(13,'solvers','later/solve',1.79822786579701089856e+09,0,'["There are no jobs, which needs 0 workers."]');
CREATE TABLE ebbtide_version (
	version_num VARCHAR(32) NOT NULL, 
	PRIMARY KEY (version_num)
);
INSERT INTO "ebbtide_version" VALUES('0001');
CREATE TABLE events (
	name TEXT NOT NULL, 
	value DOUBLE NOT NULL, 
	at DOUBLE NOT NULL, 
	PRIMARY KEY (name)
);
INSERT INTO "events" VALUES('load',0.0,1.79822786550845766071e+09);
INSERT INTO "events" VALUES('sent',2.5,1.79822786595164918902e+09);
CREATE TABLE history (
	owner TEXT NOT NULL, 
	minute BIGINT NOT NULL, 
	seconds JSON NOT NULL, 
	PRIMARY KEY (owner, minute)
);
INSERT INTO "history" VALUES('pool/solvers/kind',29970464,'[[14, 2, 2, 0.1694], [15, 1, 0, 0.0], [25, 2, 0, 0.0]]');
INSERT INTO "history" VALUES('pool/api/kind',29970464,'[[16, 1, 1, 0.077]]');
CREATE TABLE holds (
	pool TEXT NOT NULL, 
	worker_uid TEXT NOT NULL, 
	name TEXT NOT NULL, 
	holder TEXT NOT NULL, 
	since DOUBLE NOT NULL, 
	pid INTEGER, 
	PRIMARY KEY (pool, worker_uid, name, holder)
);
INSERT INTO "holds" VALUES('tasks','tasks-b7d9d57c','task','18a4a359303f20cd',1.79822785659053659438e+09,18826);
CREATE TABLE job_outputs (
	id INTEGER NOT NULL, 
	text TEXT NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "job_outputs" VALUES(1,'ü ''x'' "y" \ %s	😀
');
CREATE TABLE jobs (
	id INTEGER NOT NULL, 
	project TEXT NOT NULL, 
	task_definition TEXT NOT NULL, 
	stage TEXT NOT NULL, 
	priority INTEGER NOT NULL, 
	"key" TEXT, 
	command JSON NOT NULL, 
	env JSON NOT NULL, 
	retries INTEGER, 
	timeout DOUBLE, 
	submitted_at DOUBLE NOT NULL, 
	due_at DOUBLE NOT NULL, 
	attempts INTEGER DEFAULT '0' NOT NULL, 
	failures INTEGER DEFAULT '0' NOT NULL, 
	losses INTEGER DEFAULT '0' NOT NULL, 
	lessee JSON, 
	started_at DOUBLE, 
	exit_code INTEGER, 
	cause TEXT, 
	not_before DOUBLE, 
	finished_at DOUBLE, 
	PRIMARY KEY (id)
);
INSERT INTO "jobs" VALUES(1,'mesh','solve','succeeded',0,'first','["sh", "-c", "echo \"$TEXT\""]','{"TEXT": "\u00fc ''x'' \"y\" \\ %s\t\ud83d\ude00"}',NULL,NULL,1.79822785468037819869e+09,1.79822785468037819869e+09,1,0,0,'["solvers", "mesh/solve", "solvers-99738617", "solvers-99738617", "1652b7b57ebbd898"]',1.79822785543283343318e+09,0,NULL,NULL,1.79822785547847318644e+09);
INSERT INTO "jobs" VALUES(2,'mesh','solve','failed',0,NULL,'["sh", "-c", "exit 3"]','{}',NULL,NULL,1.79822785468037819869e+09,1.79822785468037819869e+09,1,1,0,'["solvers", "mesh/solve", "solvers-99738617", "solvers-99738617", "1652b7b57ebbd898"]',1.79822785543283343318e+09,3,'it exited with code 3',NULL,1.79822785551839351651e+09);
INSERT INTO "jobs" VALUES(3,'wing','solve','running',0,NULL,'["sh", "-c", "echo \"$EBBTIDE_ATTEMPT\" >> runs; until [ -e open ]; do sleep 0.2; done; echo solved"]','{}',NULL,NULL,1.79822785587295746806e+09,1.79822785587295746806e+09,1,0,0,'["solvers", "wing/solve", "solvers-8d05359e", "solvers-8d05359e", "3d68cff95832b62b"]',1.79822785677037906646e+09,NULL,NULL,NULL,NULL);
INSERT INTO "jobs" VALUES(4,'later','solve','pending',7,NULL,'["sh", "-c", ":"]','{}',2,NULL,1.79822786571428370472e+09,1.79822786571428370472e+09,0,0,0,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "jobs" VALUES(5,'later','solve','cancelled',0,NULL,'["sh", "-c", ":"]','{}',NULL,NULL,1.79822786571428370472e+09,1.79822786571428370472e+09,0,0,0,NULL,NULL,NULL,NULL,NULL,1.79822786581795310972e+09);
CREATE TABLE overrides (
	pool TEXT NOT NULL, 
	replicas INTEGER, 
	PRIMARY KEY (pool)
);
INSERT INTO "overrides" VALUES('paused',0);
INSERT INTO "overrides" VALUES('consumers',NULL);
CREATE TABLE pools (
	name TEXT NOT NULL, 
	source TEXT NOT NULL, 
	PRIMARY KEY (name)
);
INSERT INTO "pools" VALUES('tasks','pools:
  tasks:
    max_replicas: 1
    run: "python holder.py"
    rules:
      - type: "event"
        name: "load"
        target: 1
    downscale_delay: 0
');
INSERT INTO "pools" VALUES('paused','pools:
  paused:
    max_replicas: 1
    run: "sleep 600"
    rules:
      - type: "event"
        name: "load"
        target: 1
      - type: "event"
        name: "sent"
        target: 1
');
INSERT INTO "pools" VALUES('api','pools:
  api:
    max_replicas: 1
    kind: "service"
    run: "python server.py"
    min_replicas: 1
    listen: "127.0.0.1:60773"
    target_wait: "5s"
');
INSERT INTO "pools" VALUES('solvers','pools:
  solvers:
    max_replicas: 2
    kind: "jobs"
    lease: 3
    target_wait: "5s"
');
INSERT INTO "pools" VALUES('consumers','pools:
  consumers:
    max_replicas: 1
    kind: "shards"
    run: "python consumer.py"
    capacity: 4
    lease: 3
    env:
      HISTORY: "history"
');
INSERT INTO "pools" VALUES('etl','pools:
  etl:
    max_replicas: 1
    kind: "dask"
    env:
      PYTHONPATH: "${CHECKOUT}"
');
CREATE TABLE projects (
	name TEXT NOT NULL, 
	priority INTEGER NOT NULL, 
	paused BOOLEAN NOT NULL, 
	PRIMARY KEY (name)
);
INSERT INTO "projects" VALUES('mesh',5,0);
INSERT INTO "projects" VALUES('later',1,1);
INSERT INTO "projects" VALUES('wing',1,0);
CREATE TABLE records (
	owner TEXT NOT NULL, 
	"key" TEXT NOT NULL, 
	value JSON NOT NULL, 
	PRIMARY KEY (owner, "key")
);
INSERT INTO "records" VALUES('pool/tasks/versions','default/32e37a618e23','{"amounts": {"cores": "1"}, "group": "default", "revision": "32e37a618e23", "source": "", "finishes_on_sigterm": false, "probes": []}');
INSERT INTO "records" VALUES('pool/paused/versions','default/e0af36060a3b','{"amounts": {"cores": "1"}, "group": "default", "revision": "e0af36060a3b", "source": "", "finishes_on_sigterm": false, "probes": []}');
INSERT INTO "records" VALUES('pool/api/versions','default/6dc3fff1c824','{"amounts": {"cores": "1"}, "group": "default", "revision": "6dc3fff1c824", "source": "", "finishes_on_sigterm": false, "probes": []}');
INSERT INTO "records" VALUES('backend/local','api-348cae0f','{"name":"api-348cae0f","pool":"api","group":"default","revision":"6dc3fff1c824","ordinal":0,"port":20127,"token_digest":"api-348cae0f","workdir":"/srv/example","devices":{},"started_at":1798227853.7998688,"pid":18767,"birth":"another-boot/1","signalled":false,"survivors_signalled":[]}');
INSERT INTO "records" VALUES('pool/consumers/versions','default/d34f3f2c89ee','{"amounts": {"cores": "1"}, "group": "default", "revision": "d34f3f2c89ee", "source": "", "finishes_on_sigterm": false, "probes": []}');
INSERT INTO "records" VALUES('pool/etl/versions','default/c953cd713e59','{"amounts": {"cores": "1"}, "group": "default", "revision": "c953cd713e59", "source": "", "finishes_on_sigterm": false, "probes": []}');
INSERT INTO "records" VALUES('pool/etl/versions','scheduler/43a69a98d91c','{"amounts": {"cores": "1"}, "group": "scheduler", "revision": "43a69a98d91c", "source": "", "finishes_on_sigterm": false, "probes": []}');
INSERT INTO "records" VALUES('backend/local','tasks-b7d9d57c','{"name":"tasks-b7d9d57c","pool":"tasks","group":"default","revision":"32e37a618e23","ordinal":0,"port":23906,"token_digest":"tasks-b7d9d57c","workdir":"/srv/example","devices":{},"started_at":1798227855.7854195,"pid":18826,"birth":"another-boot/1","signalled":false,"survivors_signalled":[]}');
INSERT INTO "records" VALUES('pool/solvers/versions','wing/solve/b10de2ea3a28','{"amounts": {"cores": "1"}, "group": "wing/solve", "revision": "b10de2ea3a28", "source": "", "finishes_on_sigterm": false, "probes": []}');
INSERT INTO "records" VALUES('pool/consumers/kind','tenant/orders','{"vreplicas": 3, "config": {"topic": "orders"}}');
INSERT INTO "records" VALUES('backend/local','solvers-8d05359e','{"name":"solvers-8d05359e","pool":"solvers","group":"wing/solve","revision":"b10de2ea3a28","ordinal":0,"port":22813,"token_digest":"solvers-8d05359e","workdir":"/srv/example","devices":{},"started_at":1798227855.9571369,"pid":18828,"birth":"another-boot/1","signalled":false,"survivors_signalled":[]}');
INSERT INTO "records" VALUES('backend/local','consumers-117cb04d','{"name":"consumers-117cb04d","pool":"consumers","group":"default","revision":"d34f3f2c89ee","ordinal":0,"port":30679,"token_digest":"consumers-117cb04d","workdir":"/srv/example","devices":{},"started_at":1798227855.9879794,"pid":18829,"birth":"another-boot/1","signalled":false,"survivors_signalled":[]}');
INSERT INTO "records" VALUES('pool/consumers/kind','epoch',1798227853871);
INSERT INTO "records" VALUES('pool/consumers/kind','worker/consumers-117cb04d','{"name": "consumers-117cb04d", "version": 1798227853871, "lease": 3.0, "unleased": 1798227853871, "granted": [["orders", 2, 1798227853869], ["orders", 1, 1798227853870], ["orders", 0, 1798227853871]], "revoked": []}');
INSERT INTO "records" VALUES('pool/solvers/kind','learnt/mesh/solve','{"at": 1798227861.2987196, "revision": "e90765edda9e", "policy": {"format": 1, "clock": 4.510910987854004, "wall": 1798227859.2971826, "averages": {"counts": [0.4446402212513869, 1.2115915774770416, 1.6922794434184896, 1.8916641067729032, 1.9632156386824828, 1.9876625969618644, 1.9958790470258363, 1.9986254044686176], "seconds": [2.3330396681229195, 3.5478379013533115, 4.154227513850394, 4.387603675697417, 4.469299900078318, 4.496983407400469, 4.506262077248222, 4.509360640700022], "errors": [2.0, 1.3333333333333333, 1.1111111111111112, 1.037037037037037, 1.0123456790123457, 1.0041152263374487, 1.0013717421124828, 1.0004572473708275], "trials": 0.0, "scatter": 1.0}, "service": {"finished": 2.0, "work": 0.1694164276123047, "work_squared": 0.01451171452492872, "busy": 0.1694164276123047, "unfinished": 0.0}, "start": {"recent": [0.591519832611084]}, "bursts": {"recent": [], "requests": 2.0}, "lulls": {"last_arrival": 0.0, "longest": 0.0}, "headroom": {"correction": -0.0005000000000000004, "spell": 0.0, "started": 2.0, "late": 0.0}, "cycles": {"daily": {"usual": {}, "came": 0.0, "expected": 0.0, "error": 0.0, "error_of_last": 0.0, "error_of_level": 0.0, "trials": 0.0}, "weekly": {"usual": {}, "came": 0.0, "expected": 0.0, "error": 0.0, "error_of_last": 0.0, "error_of_level": 0.0, "trials": 0.0}}}}');
INSERT INTO "records" VALUES('pool/solvers/kind','learnt/wing/solve','{"at": 1798227862.6041129, "revision": "b10de2ea3a28", "policy": {"format": 1, "clock": 4.706868648529053, "wall": 1798227860.609952, "averages": {"counts": [0.20826244992341267, 0.5927483098614401, 0.8400209319526178, 0.943546633343197, 0.9808165599384104, 0.9935641891748607, 0.9978501110145824, 0.9992828561658565], "seconds": [2.375212650229762, 3.665265211247039, 4.31943483727932, 4.572722699201044, 4.661575934966264, 4.691706091526579, 4.7018072111081555, 4.705180695815285], "errors": [2.0, 1.3333333333333333, 1.1111111111111112, 1.037037037037037, 1.0123456790123457, 1.0041152263374487, 1.0013717421124828, 1.0004572473708275], "trials": 0.0, "scatter": 1.0}, "service": {"finished": 0.0, "work": 0.0, "work_squared": 0.0, "busy": 2.007439136505127, "unfinished": 2.007439136505127}, "start": {"recent": [0.8131594657897949]}, "bursts": {"recent": [], "requests": 1.0}, "lulls": {"last_arrival": 0.0, "longest": 0.0}, "headroom": {"correction": 0.0, "spell": 0.0, "started": 1.0, "late": 0.0}, "cycles": {"daily": {"usual": {}, "came": 0.0, "expected": 0.0, "error": 0.0, "error_of_last": 0.0, "error_of_level": 0.0, "trials": 0.0}, "weekly": {"usual": {}, "came": 0.0, "expected": 0.0, "error": 0.0, "error_of_last": 0.0, "error_of_level": 0.0, "trials": 0.0}}}}');
INSERT INTO "records" VALUES('pool/api/kind','learnt/default','{"at": 1798227862.2638311, "revision": "6dc3fff1c824", "policy": {"format": 1, "clock": 6.470465183258057, "wall": 1798227860.2619307, "averages": {"counts": [0.17943848506530377, 0.5605457751992715, 0.8239525350673482, 0.9374192578117359, 0.9786804166204706, 0.9928414163269544, 0.9976079831106961, 0.9992020126832077], "seconds": [2.65292328371797, 4.614586143489399, 5.75354607420543, 6.218773679424506, 6.385078809858256, 6.4418346438516085, 6.460902846493418, 6.467275642028561], "errors": [2.0, 1.3333333333333333, 1.1111111111111112, 1.037037037037037, 1.0123456790123457, 1.0041152263374487, 1.0013717421124828, 1.0004572473708275], "trials": 0.0, "scatter": 1.0}, "service": {"finished": 1.0, "work": 0.07699450999984947, "work_squared": 0.00592815457011692, "busy": 0.07699450999984947, "unfinished": 0.0}, "start": {"recent": [0.5733428001403809]}, "bursts": {"recent": [], "requests": 1.0}, "lulls": {"last_arrival": 2.4654834270477295, "longest": 0.0}, "headroom": {"correction": -0.0002500000000000002, "spell": 0.0, "started": 1.0, "late": 0.0}, "cycles": {"daily": {"usual": {}, "came": 0.0, "expected": 0.0, "error": 0.0, "error_of_last": 0.0, "error_of_level": 0.0, "trials": 0.0}, "weekly": {"usual": {}, "came": 0.0, "expected": 0.0, "error": 0.0, "error_of_last": 0.0, "error_of_level": 0.0, "trials": 0.0}}}}');
INSERT INTO "records" VALUES('backend/local','etl-327796ce','{"name":"etl-327796ce","pool":"etl","group":"scheduler","revision":"43a69a98d91c","ordinal":0,"port":28522,"token_digest":"etl-327796ce","workdir":"/srv/example","devices":{},"started_at":1798227854.201143,"pid":19076,"birth":"another-boot/1","signalled":false,"survivors_signalled":[]}');
INSERT INTO "records" VALUES('backend/local','etl-a01260af','{"name":"etl-a01260af","pool":"etl","group":"default","revision":"c953cd713e59","ordinal":0,"port":25105,"token_digest":"etl-a01260af","workdir":"/srv/example","devices":{},"started_at":1798227864.858562,"pid":19158,"birth":"another-boot/1","signalled":false,"survivors_signalled":[]}');
INSERT INTO "records" VALUES('pool/etl/kind','start_times','{"default": [0.347]}');
INSERT INTO "records" VALUES('pool/solvers/versions','later/solve/b10de2ea3a28','{"amounts": {"cores": "1"}, "group": "later/solve", "revision": "b10de2ea3a28", "source": "", "finishes_on_sigterm": false, "probes": []}');
INSERT INTO "records" VALUES('pool/consumers/kind','tenant/clicks','{"rules": [{"type": "event", "name": "lag", "target": 10.0}], "max_vreplicas": 5}');
CREATE TABLE task_definitions (
	project TEXT NOT NULL, 
	name TEXT NOT NULL, 
	applications JSON NOT NULL, 
	profile JSON NOT NULL, 
	image TEXT, 
	retries INTEGER NOT NULL, 
	timeout DOUBLE, 
	declared BOOLEAN NOT NULL, 
	PRIMARY KEY (project, name)
);
INSERT INTO "task_definitions" VALUES('mesh','solve','["fluent:24"]','{"executor": {"cores": "2", "memory": null, "memory_overhead": null, "pyspark_memory": null, "offheap_memory": null, "resources": {}}, "task": {"cpus": null, "resources": {}}}',NULL,0,3600.0,1);
INSERT INTO "task_definitions" VALUES('wing','solve','[]','null',NULL,0,NULL,0);
INSERT INTO "task_definitions" VALUES('later','solve','[]','null',NULL,0,NULL,0);
CREATE TABLE workers (
	pool TEXT NOT NULL, 
	uid TEXT NOT NULL, 
	group_name TEXT NOT NULL, 
	name TEXT NOT NULL, 
	state TEXT NOT NULL, 
	since DOUBLE NOT NULL, 
	cause TEXT, 
	stop_ordered_at DOUBLE, 
	PRIMARY KEY (pool, uid)
);
INSERT INTO "workers" VALUES('api','api-348cae0f','default','api-348cae0f','ready',1.79822785437306690214e+09,NULL,NULL);
INSERT INTO "workers" VALUES('tasks','tasks-b7d9d57c','default','tasks-b7d9d57c','draining',1.79822786551659536359e+09,'scale_in',NULL);
INSERT INTO "workers" VALUES('solvers','solvers-8d05359e','wing/solve','solvers-8d05359e','ready',1.79822785603096747396e+09,NULL,NULL);
INSERT INTO "workers" VALUES('consumers','consumers-117cb04d','default','consumers-117cb04d','ready',1.79822785607950353615e+09,NULL,NULL);
INSERT INTO "workers" VALUES('etl','etl-327796ce','scheduler','etl-327796ce','ready',1.79822786354434275626e+09,NULL,NULL);
INSERT INTO "workers" VALUES('etl','etl-a01260af','default','etl-a01260af','ready',1.79822786512816143031e+09,NULL,NULL);
CREATE INDEX decisions_by_group ON decisions (pool, group_name, id);
CREATE INDEX jobs_by_end ON jobs (finished_at) WHERE finished_at IS NOT NULL;
CREATE INDEX jobs_by_delay ON jobs (not_before) WHERE not_before IS NOT NULL;
CREATE UNIQUE INDEX jobs_by_key ON jobs (project, "key") WHERE key IS NOT NULL;
CREATE INDEX jobs_in_turn ON jobs (stage, project, task_definition, priority DESC, id);
CREATE INDEX jobs_by_project ON jobs (project, id);
COMMIT;
