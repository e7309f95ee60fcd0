BEGIN TRANSACTION;
CREATE TABLE acceptances (
	id INTEGER NOT NULL, 
	series TEXT NOT NULL, 
	branch TEXT NOT NULL, 
	metric TEXT NOT NULL, 
	reason TEXT NOT NULL, 
	author TEXT NOT NULL, 
	"after" DOUBLE NOT NULL, 
	time DOUBLE NOT NULL, 
	PRIMARY KEY (id)
);
CREATE TABLE attempts (
	run_id TEXT NOT NULL, 
	stage TEXT NOT NULL, 
	number INTEGER NOT NULL, 
	time DOUBLE NOT NULL, 
	gpu_hours DOUBLE NOT NULL, 
	outcome TEXT NOT NULL, 
	cluster TEXT NOT NULL, 
	simulated BOOLEAN NOT NULL, 
	code TEXT, 
	blame TEXT, 
	signature TEXT, 
	message TEXT, 
	branch TEXT, 
	pull_request TEXT, 
	"commit" TEXT, 
	image TEXT, 
	nodes TEXT, 
	PRIMARY KEY (run_id, stage, number)
);
INSERT INTO "attempts" VALUES('20261225-154019-f365','small',1,1.79821322123257827758e+09,1.638561089833577393e-03,'passed','laptop',1,NULL,NULL,NULL,NULL,'main',NULL,NULL,NULL,'local1,local2');
CREATE TABLE checkpoints (
	series TEXT NOT NULL, 
	branch TEXT NOT NULL, 
	rule TEXT NOT NULL, 
	time DOUBLE NOT NULL, 
	baseline JSON NOT NULL, 
	PRIMARY KEY (series, branch, rule)
);
CREATE TABLE history_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT history_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "history_version" VALUES('1');
CREATE TABLE records (
	id INTEGER NOT NULL, 
	"key" TEXT NOT NULL, 
	series TEXT NOT NULL, 
	run_id TEXT NOT NULL, 
	stage TEXT NOT NULL, 
	target_branch TEXT NOT NULL, 
	time DOUBLE NOT NULL, 
	valid BOOLEAN NOT NULL, 
	feeds TEXT, 
	pull_request TEXT, 
	"commit" TEXT, 
	tree TEXT, 
	image TEXT, 
	artifact TEXT, 
	folder TEXT, 
	bisect_arguments TEXT, 
	gated JSON NOT NULL, 
	metrics JSON NOT NULL, 
	exported TEXT NOT NULL, 
	PRIMARY KEY (id), 
	UNIQUE ("key")
);
INSERT INTO "records" VALUES(1,'9835340cc7ecdedaf69edef0d6bd92ca','0135d68fa926','20261225-154019-f365','small','main',1798213221.233,1,'main',NULL,NULL,NULL,NULL,NULL,'/srv/ci/run','stage.yaml --cluster cluster.yaml','{"output_tokens_per_s": 0.05}','{"output_tokens_per_s": 140.67285754202538, "total_tokens_per_s": 1266.0557178782285, "requests_per_s": 8.792053596376586, "user_tokens_per_s": 70.33642877101269, "duration_s": 0.22747814012692635, "accepted_length": 1.0, "mean_ttft_ms": 69.97814012692635, "median_ttft_ms": 69.97814012692635, "p99_ttft_ms": 69.97814012692635, "mean_tpot_ms": 10.5, "median_tpot_ms": 10.5, "p99_tpot_ms": 10.5, "mean_itl_ms": 10.5, "median_itl_ms": 10.5, "p99_itl_ms": 10.5, "mean_e2el_ms": 227.47814012692635, "median_e2el_ms": 227.47814012692635, "p99_e2el_ms": 227.47814012692635, "output_tokens_per_s_per_gpu": 46.89095251400846}','{"_id": "62516aa532de4215d82a2f664826cbc9", "s_test_case_name": "small-con2_iter1_isl128_osl16", "s_client_name": "con2_iter1_isl128_osl16", "s_runtime": "multi_node_disagg_server", "s_benchmark_mode": "e2e", "s_model_name": "example/model", "l_concurrency": 2, "l_iterations": 1, "l_isl": 128, "l_osl": 16, "d_random_range_ratio": 0.0, "b_streaming": true, "b_use_chat_template": false, "l_ctx_pp": 2, "l_ctx_gpus": 2, "l_num_ctx_servers": 1, "l_gen_tp": 1, "l_gen_gpus": 1, "l_num_gen_servers": 1, "d_token_throughput": 140.67285754202538, "d_total_token_throughput": 1266.0557178782285, "d_seq_throughput": 8.792053596376586, "d_user_throughput": 70.33642877101269, "d_duration_s": 0.22747814012692635, "d_al": 1.0, "d_mean_ttft": 69.97814012692635, "d_median_ttft": 69.97814012692635, "d_p99_ttft": 69.97814012692635, "d_mean_tpot": 10.5, "d_median_tpot": 10.5, "d_p99_tpot": 10.5, "d_mean_itl": 10.5, "d_median_itl": 10.5, "d_p99_itl": 10.5, "d_mean_e2el": 227.47814012692635, "d_median_e2el": 227.47814012692635, "d_p99_e2el": 227.47814012692635, "d_output_tokens_per_s_per_gpu": 46.89095251400846, "ts_created": 1798213221233, "b_is_valid": true, "b_is_baseline": false, "b_is_regression": false, "s_regression_info": "", "b_is_post_merge": true, "b_is_pr_job": false, "s_branch": "main", "s_commit": "", "s_stage_name": "small", "s_test_list": "small", "s_gpu_type": "gb300", "s_host_node_name": "local1,local2", "l_stagectl_format": 1, "s_run_id": "20261225-154019-f365", "s_fingerprint": "b3c934cdc4437227", "s_cluster": "laptop", "b_is_simulated": true, "s_target_branch": "main"}');
CREATE TABLE series (
	id TEXT NOT NULL, 
	fingerprint TEXT NOT NULL, 
	"case" TEXT NOT NULL, 
	cluster TEXT NOT NULL, 
	concurrency INTEGER NOT NULL, 
	simulated BOOLEAN NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "series" VALUES('0135d68fa926','b3c934cdc4437227','small','laptop',2,1);
CREATE INDEX records_by_series ON records (series, feeds, time);
CREATE INDEX records_by_stage ON records (series, stage);
CREATE INDEX records_by_run ON records (run_id, stage);
COMMIT;
PRAGMA user_version = 0;
