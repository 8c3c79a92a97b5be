-- Queries that an analyst would write, one on each line. One that ends in ORDER BY, or LIMIT, has a total order.

-- Filters and ordering
SELECT * FROM jobs ORDER BY job
SELECT * FROM pools
SELECT job, schedule FROM jobs WHERE schedule IS NULL
SELECT job, deadline_seconds FROM jobs ORDER BY deadline_seconds DESC, job
SELECT job, deadline_seconds FROM jobs ORDER BY deadline_seconds, job
SELECT job, schedule FROM jobs ORDER BY schedule NULLS FIRST, job
SELECT DISTINCT team FROM runs ORDER BY 1
SELECT launch, state FROM runs WHERE state IN ('failed', 'cancelled')
SELECT launch FROM runs WHERE state <> 'succeeded' AND NOT job = 'adhoc'
SELECT launch FROM runs ORDER BY scheduled_at DESC, launch LIMIT 5
SELECT launch FROM runs ORDER BY scheduled_at, launch LIMIT 5 OFFSET 10
SELECT launch FROM runs ORDER BY launch FETCH FIRST 3 ROWS ONLY
SELECT launch, try FROM runs WHERE try > 1
SELECT count(*) FROM attempts WHERE pool NOT IN ('db')
SELECT count(*) FROM attempts WHERE pool IS DISTINCT FROM 'db'
SELECT count(*) FROM attempts WHERE item NOT IN ('eu', NULL)
SELECT count(*) FROM attempts WHERE is_retry IS TRUE
SELECT count(*) FROM attempts WHERE is_retry = 'false'
SELECT count(*) FROM attempts WHERE exit_code BETWEEN 1 AND 127
SELECT count(*) FROM attempts WHERE exit_code = '3'
SELECT count(*) FROM attempts WHERE exit_code > 0.5
SELECT count(*) FROM attempts WHERE cpu_seconds < 1.5 AND cpu_seconds >= 0.0
SELECT count(*) FROM attempts WHERE cpu_seconds BETWEEN 0.0001 AND 2.5
SELECT count(*) FROM attempts WHERE (job, state) = ('ops.hourly', 'failed')
SELECT count(*) FROM attempts WHERE (job, state) IN (('ops.hourly', 'failed'), ('adhoc', 'succeeded'))
SELECT count(*) FROM runs WHERE job = ANY (ARRAY['adhoc', 'sales.weekly'])
SELECT DISTINCT ON (job) job, launch, state FROM runs ORDER BY job, scheduled_at DESC, try DESC, launch
SELECT JOB, State FROM Runs WHERE STATE = 'failed'
SELECT job AS "Job Name", count(*) AS "Runs" FROM runs GROUP BY job ORDER BY "Runs" DESC, 1
SELECT actor, action, count(*) FROM audit GROUP BY 1, 2
SELECT kind, job, count(*) FROM alerts GROUP BY 1, 2

-- Aggregates
SELECT count(*), count(pool), count(DISTINCT pool) FROM attempts
SELECT state, count(*) FROM runs GROUP BY state ORDER BY count DESC, state
SELECT job, count(*) FROM runs GROUP BY job HAVING count(*) > 10
SELECT job, count(*) FILTER (WHERE state = 'failed') AS failed, count(*) AS total FROM runs GROUP BY job
SELECT job, sum(CASE WHEN state = 'failed' THEN 1 ELSE 0 END) / count(*) FROM runs GROUP BY job
SELECT job, 100 * sum(CASE WHEN state = 'failed' THEN 1 ELSE 0 END) / count(*) FROM runs GROUP BY job
SELECT job, 100.0 * count(*) FILTER (WHERE state = 'failed') / count(*) FROM runs GROUP BY job
SELECT job, round(100.0 * count(*) FILTER (WHERE state = 'failed') / count(*), 1) FROM runs GROUP BY job
SELECT job, avg(CASE WHEN state = 'failed' THEN 1 ELSE 0 END) FROM runs GROUP BY job
SELECT job, avg(CASE WHEN state = 'failed' THEN 1.0 ELSE 0 END) FROM runs GROUP BY job
SELECT job, avg((state = 'failed')::int) FROM runs GROUP BY job
SELECT job, sum((state = 'failed')::int)::float / count(*) FROM runs GROUP BY job
SELECT job, count(*) FILTER (WHERE state = 'failed')::numeric / nullif(count(*), 0) FROM runs GROUP BY job
SELECT job, sum(exit_code) / count(*) FROM attempts GROUP BY job
SELECT total / n FROM (SELECT sum(attempt) AS total, count(*) AS n FROM attempts) t
SELECT sum(failed) / count(*) FROM (SELECT CASE WHEN state = 'failed' THEN 1 ELSE 0 END AS failed FROM runs) t
SELECT job, avg(attempt), round(avg(attempt), 2), round(avg(attempt)) FROM attempts GROUP BY job
SELECT job, sum(cpu_seconds), avg(cpu_seconds), max(cpu_seconds) FROM attempts GROUP BY job
SELECT job, round(sum(cpu_seconds)::numeric, 1) FROM attempts GROUP BY job
SELECT job, max(peak_memory_bytes) / 1024 / 1024 AS mib FROM attempts GROUP BY job
SELECT job, sum(peak_memory_bytes) / 1024 / 1024 AS mib FROM attempts GROUP BY job
SELECT job, round(avg(peak_memory_bytes) / 1048576.0, 2) FROM attempts GROUP BY job
SELECT job, sum(peak_memory_bytes) / 1e6 FROM attempts GROUP BY job
SELECT sum(cpu_seconds * slots * 0.25) FROM attempts
SELECT sum(DISTINCT exit_code), avg(DISTINCT exit_code) FROM attempts
SELECT sum(times), min(scheduled_at), max(scheduled_at) FROM launches
SELECT sum(times), avg(times), count(*), max(job) FROM launches WHERE false
SELECT coalesce(sum(times), 0) FROM launches WHERE job = 'absent'
SELECT job, stddev(exit_code), variance(exit_code), stddev_pop(attempt) FROM attempts GROUP BY job
SELECT corr(exit_code, attempt), covar_pop(exit_code, attempt), regr_slope(exit_code, attempt) FROM attempts
SELECT job, bool_and(state = 'succeeded'), bool_or(is_retry) FROM attempts GROUP BY job
SELECT job, every(state = 'succeeded') FROM runs GROUP BY job
SELECT team, string_agg(job, ', ' ORDER BY job) FROM jobs GROUP BY team
SELECT job, string_agg(DISTINCT state, ',' ORDER BY state) FROM attempts GROUP BY job
SELECT team, array_agg(job ORDER BY job DESC) FROM jobs GROUP BY team
SELECT job, (array_agg(state ORDER BY scheduled_at DESC, try DESC, launch))[1] AS latest FROM runs GROUP BY job
SELECT team, state, count(*) FROM runs GROUP BY ROLLUP (team, state)
SELECT team, state, count(*) FROM runs GROUP BY CUBE (team, state)
SELECT team, state, grouping(team), count(*) FROM runs GROUP BY GROUPING SETS ((team), (state))
SELECT job, percentile_cont(0.5) WITHIN GROUP (ORDER BY cpu_seconds) FROM attempts GROUP BY job
SELECT percentile_cont(0.95) WITHIN GROUP (ORDER BY peak_memory_bytes) FROM attempts
SELECT percentile_cont(0.93) WITHIN GROUP (ORDER BY exit_code DESC) FROM attempts
SELECT job, percentile_disc(0.9) WITHIN GROUP (ORDER BY peak_memory_bytes) FROM attempts GROUP BY job
SELECT percentile_disc(0.5) WITHIN GROUP (ORDER BY scheduled_at) FROM runs
SELECT job, mode() WITHIN GROUP (ORDER BY state) FROM attempts GROUP BY job
SELECT job, percentile_cont(0.95) WITHIN GROUP (ORDER BY finished_at - started_at) FROM runs GROUP BY job
SELECT job, percentile_cont(0.95) WITHIN GROUP (ORDER BY extract(epoch FROM finished_at - started_at)) FROM runs GROUP BY job
SELECT count(DISTINCT (job, state)) FROM runs
SELECT CASE WHEN exit_code = 0 THEN 'ok' WHEN exit_code < 128 THEN 'error' ELSE 'signal' END AS kind, count(*) FROM attempts GROUP BY kind
SELECT job, max(attempt) - min(attempt) FROM attempts GROUP BY job HAVING avg(attempt) > 1.05

-- Joins, subqueries and set operations
SELECT j.job, count(r.launch) FROM jobs j LEFT JOIN runs r ON r.job = j.job GROUP BY j.job
SELECT j.job, (SELECT count(*) FROM runs r WHERE r.job = j.job) FROM jobs j
SELECT j.job, (SELECT max(scheduled_at) FROM runs r WHERE r.job = j.job AND r.state = 'failed') FROM jobs j
SELECT job FROM jobs j WHERE NOT EXISTS (SELECT 1 FROM runs r WHERE r.job = j.job)
SELECT job FROM jobs j WHERE EXISTS (SELECT 1 FROM attempts a WHERE a.job = j.job AND a.is_retry)
SELECT job FROM jobs WHERE job IN (SELECT job FROM runs WHERE state = 'failed')
SELECT job FROM jobs WHERE job NOT IN (SELECT job FROM runs)
SELECT pool FROM pools WHERE pool NOT IN (SELECT item FROM attempts)
SELECT launch FROM runs WHERE scheduled_at = (SELECT min(scheduled_at) FROM runs)
SELECT count(*) FROM attempts WHERE cpu_seconds >= (SELECT min(cpu_seconds) FROM attempts)
SELECT count(*) FROM attempts WHERE attempt > (SELECT avg(attempt) FROM attempts)
SELECT count(*) FROM attempts WHERE exit_code >= ALL (SELECT exit_code FROM attempts)
SELECT job, count(*) * 100.0 / (SELECT count(*) FROM runs) FROM runs GROUP BY job
SELECT a.state, r.state, count(*) FROM attempts a JOIN runs r USING (launch, try) GROUP BY 1, 2
SELECT launch, t.task, r.state FROM tasks t JOIN runs r USING (launch) WHERE t.state = 'failed'
SELECT l.job, count(*) FROM launches l FULL JOIN runs r ON r.launch = l.launch WHERE r.launch IS NULL GROUP BY 1
SELECT p.pool, count(*) FROM attempts a RIGHT JOIN pools p ON p.pool = a.pool GROUP BY 1
SELECT a.job, b.job FROM jobs a CROSS JOIN jobs b WHERE a.team = b.team AND a.job < b.job
SELECT count(*) FROM attempts a JOIN attempts b ON a.pool = b.pool AND a.started_at < b.finished_at AND b.started_at < a.finished_at
SELECT count(*) FROM runs a JOIN runs b ON a.job = b.job AND b.scheduled_at = a.scheduled_at + INTERVAL '1 day'
SELECT j.job, x.n FROM jobs j, LATERAL (SELECT count(*) AS n FROM runs r WHERE r.job = j.job) x
SELECT j.job, x.launch FROM jobs j LEFT JOIN LATERAL (SELECT launch FROM runs r WHERE r.job = j.job ORDER BY launch DESC LIMIT 1) x ON true
WITH totals AS (SELECT job, count(*) AS n FROM runs GROUP BY job) SELECT job FROM totals WHERE n > (SELECT avg(n) FROM totals)
WITH a AS (SELECT DISTINCT job FROM runs), b AS (SELECT job FROM a WHERE job LIKE 's%') SELECT * FROM b
WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 5) SELECT sum(i) FROM n
SELECT job FROM jobs EXCEPT SELECT job FROM runs
SELECT job FROM runs WHERE state = 'failed' INTERSECT SELECT job FROM runs WHERE state = 'succeeded'
SELECT 'runs' AS source, count(*) FROM runs UNION ALL SELECT 'tasks', count(*) FROM tasks
SELECT state FROM runs UNION SELECT state FROM tasks ORDER BY 1
SELECT team FROM runs EXCEPT ALL SELECT team FROM jobs
SELECT team FROM runs INTERSECT ALL SELECT team FROM jobs
SELECT v.job, v.weight * count(*) FROM (VALUES ('adhoc', 1.5), ('ops.hourly', 2)) v(job, weight) JOIN runs USING (job) GROUP BY v.job, v.weight
SELECT d::date, count(launch) FROM generate_series(timestamptz '2026-03-18', timestamptz '2026-03-24', INTERVAL '1 day') AS g(d) LEFT JOIN runs ON date_trunc('day', scheduled_at) = d GROUP BY 1
SELECT h, count(launch) FROM generate_series(0, 23) AS g(h) LEFT JOIN runs ON extract(hour FROM scheduled_at) = h GROUP BY h
SELECT job, unnest(string_to_array(job, '.')) AS part FROM jobs

-- Window functions
SELECT launch, try, row_number() OVER (PARTITION BY job ORDER BY scheduled_at, try, launch) FROM runs
SELECT job, count(*), rank() OVER (ORDER BY count(*) DESC), dense_rank() OVER (ORDER BY count(*)) FROM runs GROUP BY job
SELECT job, count(*) / sum(count(*)) OVER () FROM runs GROUP BY job
SELECT job, round(100 * count(*) / sum(count(*)) OVER (), 1) FROM runs GROUP BY job
SELECT job, state, 100.0 * count(*) / sum(count(*)) OVER (PARTITION BY job) FROM runs GROUP BY 1, 2
SELECT date, sum(count(*)) OVER (ORDER BY date) FROM runs GROUP BY date
SELECT date, avg(count(*)) OVER (ORDER BY date ROWS BETWEEN 6 PRECEDING AND CURRENT ROW) FROM runs GROUP BY date
SELECT date, count(*) - lag(count(*)) OVER (ORDER BY date) FROM runs GROUP BY date
SELECT launch, scheduled_at - lag(scheduled_at) OVER (PARTITION BY job ORDER BY scheduled_at, launch) AS gap FROM launches
SELECT launch, lead(outcome, 2, 'none') OVER (PARTITION BY job ORDER BY launch) FROM launches
SELECT launch, first_value(launch) OVER w, last_value(launch) OVER w FROM launches WINDOW w AS (PARTITION BY job ORDER BY launch)
SELECT launch, nth_value(launch, 2) OVER (PARTITION BY job ORDER BY launch) FROM launches
SELECT launch, ntile(4) OVER (ORDER BY launch) FROM launches
SELECT launch, percent_rank() OVER (ORDER BY scheduled_at), cume_dist() OVER (ORDER BY scheduled_at) FROM launches
SELECT launch, count(*) OVER (ORDER BY scheduled_at RANGE BETWEEN INTERVAL '1 day' PRECEDING AND CURRENT ROW) FROM launches
SELECT launch, count(*) FILTER (WHERE state = 'failed') OVER (PARTITION BY job) FROM runs
SELECT * FROM (SELECT job, launch, row_number() OVER (PARTITION BY job ORDER BY launch DESC) AS n FROM launches) t WHERE n <= 2
SELECT job, max(n) FROM (SELECT job, count(*) AS n FROM (SELECT job, state, row_number() OVER (PARTITION BY job ORDER BY launch, try) - row_number() OVER (PARTITION BY job, state ORDER BY launch, try) AS streak FROM runs) t GROUP BY job, state, streak) u GROUP BY job
SELECT launch, rank() OVER (ORDER BY scheduled_at - interval_start) FROM runs
SELECT launch, max(finished_at - started_at) OVER (PARTITION BY job) FROM runs
SELECT launch, cpu_seconds - avg(cpu_seconds) OVER (PARTITION BY job) FROM attempts
SELECT max(active) FROM (SELECT sum(step) OVER (ORDER BY at, step) AS active FROM (SELECT started_at AS at, 1 AS step FROM attempts UNION ALL SELECT finished_at, -1 FROM attempts) e) t
SELECT launch, row_number() OVER (ORDER BY launch) - 10 FROM launches

-- Dates and times
SELECT count(*) FROM runs WHERE now() - scheduled_at > INTERVAL '7 days'
SELECT count(*) FROM runs WHERE queued_at > now() - INTERVAL '1 day'
SELECT count(*) FROM runs WHERE queued_at > current_timestamp - '2 hours'::interval
SELECT count(*) FROM runs WHERE queued_at >= current_date - 7
SELECT count(*) FROM runs WHERE queued_at >= current_date - INTERVAL '36 hours'
SELECT count(*) FROM runs WHERE scheduled_at >= '2026-03-28'
SELECT count(*) FROM runs WHERE scheduled_at >= '2026-03-28 12:00'
SELECT count(*) FROM runs WHERE scheduled_at < '2026-03-29T06:15:00+02:00'
SELECT count(*) FROM runs WHERE scheduled_at < '2026-03-29 07:16 Europe/Berlin'
SELECT count(*) FROM runs WHERE scheduled_at BETWEEN '2026-03-27' AND '2026-03-29'
SELECT count(*) FROM runs WHERE scheduled_at >= DATE '2026-03-28' + INTERVAL '6 hours'
SELECT count(*) FROM runs WHERE scheduled_at > TIMESTAMP '2026-03-28 05:15'
SELECT count(*) FROM runs WHERE scheduled_at::date = '2026-03-28'
SELECT count(*) FROM runs WHERE date(scheduled_at) IN ('2026-03-28', '2026-03-29')
SELECT count(*) FROM runs WHERE scheduled_at::time BETWEEN '01:00' AND '06:00'
SELECT count(*) FROM runs WHERE date::date < scheduled_at::date
SELECT count(*) FROM runs WHERE finished_at - started_at > '10 milliseconds'
SELECT count(*) FROM runs WHERE scheduled_at - interval_start = INTERVAL '24 hours'
SELECT count(*) FROM runs WHERE scheduled_at - interval_start BETWEEN INTERVAL '5 hours' AND INTERVAL '1 day'
SELECT date_trunc('hour', scheduled_at), count(*) FROM runs GROUP BY 1 ORDER BY 1
SELECT date_trunc('week', scheduled_at)::date AS week, count(*) FROM runs GROUP BY week
SELECT date_trunc('month', scheduled_at), date_trunc('quarter', scheduled_at), count(*) FROM runs GROUP BY 1, 2
SELECT date_trunc('day', scheduled_at, 'America/New_York'), count(*) FROM runs GROUP BY 1
SELECT date_trunc('day', scheduled_at AT TIME ZONE 'Asia/Tokyo'), count(*) FROM runs GROUP BY 1
SELECT date_bin('6 hours', scheduled_at, TIMESTAMPTZ '2026-01-01'), count(*) FROM runs GROUP BY 1
SELECT date_bin(INTERVAL '15 minutes', queued_at, '2000-01-01'), count(*) FROM runs GROUP BY 1
SELECT to_timestamp(floor(extract(epoch FROM scheduled_at) / 7200) * 7200), count(*) FROM runs GROUP BY 1
SELECT extract(hour FROM scheduled_at) AS hour, count(*) FROM runs GROUP BY 1
SELECT extract(hour FROM scheduled_at) / 6, extract(minute FROM scheduled_at) % 20 FROM runs
SELECT extract(hour FROM scheduled_at)::int / 6, count(*) FROM runs GROUP BY 1
SELECT extract(dow FROM scheduled_at), extract(isodow FROM scheduled_at), extract(doy FROM scheduled_at) FROM runs
SELECT extract(year FROM scheduled_at), extract(week FROM scheduled_at), extract(quarter FROM scheduled_at) FROM runs
SELECT extract(second FROM started_at), extract(milliseconds FROM started_at) FROM runs
SELECT count(*) FROM runs WHERE extract(dow FROM scheduled_at) IN (0, 6)
SELECT date_part('hour', scheduled_at), date_part('epoch', finished_at - started_at) FROM runs
SELECT extract(epoch FROM started_at), extract(epoch FROM scheduled_at)::bigint FROM runs
SELECT job, avg(extract(epoch FROM finished_at - started_at)) FROM runs GROUP BY job
SELECT job, round(avg(extract(epoch FROM finished_at - started_at)) / 60, 2) FROM runs GROUP BY job
SELECT launch, round(extract(epoch FROM scheduled_at - interval_start) / 7200) FROM runs
SELECT launch, extract(day FROM scheduled_at - interval_start), extract(hour FROM scheduled_at - interval_start) FROM runs
SELECT launch, finished_at - started_at AS duration FROM runs ORDER BY duration DESC, launch LIMIT 10
SELECT job, avg(finished_at - started_at), sum(finished_at - started_at), min(finished_at - started_at) FROM runs GROUP BY job
SELECT job, avg(scheduled_at - interval_start), max(scheduled_at) - min(scheduled_at) FROM runs GROUP BY job
SELECT job, justify_hours(sum(scheduled_at - interval_start)) FROM runs GROUP BY job
SELECT scheduled_at - interval_start AS length, count(*) FROM runs GROUP BY 1
SELECT launch, (scheduled_at - interval_start) / 2, (scheduled_at - interval_start) * 1.5 FROM runs
SELECT launch, date_trunc('second', finished_at - queued_at) FROM runs
SELECT launch, greatest(scheduled_at - interval_start, INTERVAL '23 hours 30 minutes') FROM runs
SELECT launch, coalesce(finished_at, now()) - started_at FROM runs
SELECT job, TIMESTAMPTZ '2026-01-01' + deadline_seconds * INTERVAL '1 second' FROM jobs
SELECT job, make_interval(secs => deadline_seconds) FROM jobs
SELECT job, (offset_seconds || ' seconds')::interval FROM jobs
SELECT launch, scheduled_at AT TIME ZONE 'Europe/Berlin' FROM runs
SELECT launch, scheduled_at AT TIME ZONE j.timezone FROM runs JOIN jobs j USING (job)
SELECT launch, extract(hour FROM scheduled_at AT TIME ZONE 'America/Los_Angeles') FROM runs
SELECT launch, timezone('Asia/Kolkata', scheduled_at)::date FROM runs
SELECT TIMESTAMP '2026-03-29 02:30' AT TIME ZONE 'Europe/Berlin', TIMESTAMP '2026-10-25 02:30' AT TIME ZONE 'Europe/Berlin'
SELECT launch, to_char(scheduled_at, 'YYYY-MM-DD HH24:MI:SS') FROM runs
SELECT to_char(scheduled_at, 'Dy'), to_char(scheduled_at, 'FMMonth DD, YYYY'), count(*) FROM runs GROUP BY 1, 2
SELECT to_char(scheduled_at, 'IYYY-"W"IW'), to_char(scheduled_at, 'HH12:MI AM') FROM runs
SELECT launch, to_char(scheduled_at - interval_start, 'DD HH24:MI') FROM runs
SELECT launch, age(scheduled_at, TIMESTAMPTZ '2025-01-31 12:00') FROM runs
SELECT launch, scheduled_at::date - DATE '2026-01-01', scheduled_at::date + 30 FROM runs
SELECT launch, scheduled_at + INTERVAL '1 month', scheduled_at - INTERVAL '1 year 2 days' FROM runs
SELECT (date_trunc('month', scheduled_at) + INTERVAL '1 month - 1 day')::date FROM runs
SELECT launch, started_at::text, scheduled_at::date::text, (finished_at - started_at)::text FROM runs
SELECT launch, to_date(date, 'YYYY-MM-DD') FROM runs
SELECT to_timestamp('2026-03-28 14:05', 'YYYY-MM-DD HH24:MI')
SELECT make_date(2026, 3, 28), to_timestamp(1774656000.5)
SELECT INTERVAL '36 hours' > INTERVAL '1 day', INTERVAL '1 month' = INTERVAL '30 days'
SELECT least(started_at, queued_at), greatest(scheduled_at, NULL) FROM runs

-- Numbers
SELECT 7 / 2, -7 / 2, 7 % 3, -7 % 3, 7 / 2.0, 7.0 / 2
SELECT 0.1 + 0.2, 0.1 + 0.2 = 0.3, 1.10 * 3
SELECT round(2.5), round(-2.5), round(3.5), round(2.5::float8), round(1.005, 2), round(1234.5, -2)
SELECT 2.5::int, 3.5::int, (-2.5)::int, 2.5::float8::int, 3.5::float8::int
SELECT ceil(1.2), ceiling(-1.2), floor(-1.2), trunc(-1.7), trunc(1.279, 2), abs(-1.5), sign(-3)
SELECT power(2, 10), power(2, 0.5), 2 ^ 3, power(2, -1), sqrt(2), exp(1), cbrt(27)
SELECT ln(10), log(100), log(2, 8), log10(1000), pi()
SELECT mod(7, 3), 7.5 % 2, div(7, 2)
SELECT greatest(1, 2.5, NULL), least(1, 2.5), nullif(1, 1), coalesce(NULL, 1, 2.5)
SELECT 9007199254740993, 9007199254740993 + 1, 1e3, 1 / 1e3, 1.5e-3
SELECT '42'::int + 1, '1.5'::numeric * 2, ' 7 '::bigint, '1e2'::float8
SELECT 12.345::numeric(5, 2), 12.5::numeric(3), CAST(1 AS double precision) / 3
SELECT attempt::numeric / 3, attempt::float / 3, attempt / 3, attempt * 1.0 / 3 FROM attempts
SELECT attempt::real / 4, attempt::decimal / 8 FROM attempts
SELECT exit_code / nullif(attempt - 1, 0) FROM attempts
SELECT CASE WHEN exit_code = 0 THEN NULL ELSE 10 / exit_code END FROM attempts
SELECT CASE WHEN exit_code = 0 THEN 0 ELSE cpu_seconds / exit_code END FROM attempts
SELECT coalesce(deadline_seconds, 0.5), coalesce(deadline_seconds / 60, 0) FROM jobs
SELECT floor(peak_memory_bytes / 1048576.0), count(*) FROM attempts GROUP BY 1
SELECT width_bucket(exit_code, 0, 10, 5), count(*) FROM attempts GROUP BY 1
SELECT round(cpu_seconds::numeric, 3), round(cpu_seconds * 1000) FROM attempts
SELECT exit_code & 1, exit_code | 4, exit_code << 2, exit_code # 1 FROM attempts
SELECT job, round(100.0 * count(*) / 7, 1) || '%' FROM runs GROUP BY job
SELECT to_char(1234567.891, 'FM999,999,990.00')

-- Text
SELECT job FROM jobs WHERE job LIKE 'sales.%' OR job ILIKE '%HOUR%'
SELECT job FROM jobs WHERE job NOT LIKE '___.%'
SELECT count(*) FROM attempts WHERE output_tail LIKE '%95\%%'
SELECT job FROM jobs WHERE job ~ '^(ops|sales)\.[a-h]' AND job !~* 'DAILY'
SELECT job FROM jobs WHERE job SIMILAR TO '(ops|adhoc)%'
SELECT job FROM jobs WHERE starts_with(job, 'ops')
SELECT split_part(job, '.', 1), split_part(job, '.', 2), split_part(job, '.', -1) FROM jobs
SELECT upper(item), lower(item), length(item), octet_length(item), char_length(item) FROM attempts
SELECT initcap(job), reverse(job), md5(job) FROM jobs
SELECT left(job, 3), right(job, 3), left(job, -2), right(job, -2) FROM jobs
SELECT substr(job, 2, 3), substr(job, 0, 3), substring(job FROM 5), substring(job FROM 2 FOR 2) FROM jobs
SELECT substring(output_tail FROM '[0-9]+') FROM attempts
SELECT position('.' IN job), strpos(job, 'ly') FROM jobs
SELECT replace(job, '.', '/'), translate(job, 'ao.', 'AO') FROM jobs
SELECT regexp_replace(job, '[aeiou]', '_'), regexp_replace(job, '[aeiou]', '_', 'g') FROM jobs
SELECT regexp_replace(job, '(\w+)\.(\w+)', '\2 of \1') FROM jobs
SELECT (regexp_match(output, 'rows=(\d+)'))[1]::int FROM attempts
SELECT trim('  a  '), btrim(job, 'as'), ltrim(job, 'ops'), rtrim(job, 'yl'), trim(BOTH 'y' FROM job) FROM jobs
SELECT lpad(job, 12, '*'), rpad(job, 4), repeat('#', tasks::int) FROM jobs
SELECT job || '/' || item, job || ' #' || attempt FROM attempts
SELECT concat(job, '/', item), concat_ws(':', job, item, attempt) FROM attempts
SELECT 'at ' || scheduled_at, concat(scheduled_at, ' ', scheduled_at - interval_start) FROM runs
SELECT concat(job, ' ', paused, ' ', deadline_seconds), job || paused, paused::text FROM jobs
SELECT format('%s has %s tasks', job, tasks) FROM jobs
SELECT coalesce(nullif(trim(reason), ''), 'none'), count(*) FROM runs GROUP BY 1
SELECT DISTINCT item FROM attempts ORDER BY item
SELECT min(item), max(item) FROM attempts
SELECT job::varchar(4), job::char(4) FROM jobs
SELECT array_length(string_to_array(schedule, ' '), 1), (string_to_array(schedule, ' '))[2] FROM jobs
SELECT array_to_string(array_agg(job ORDER BY job), ' ') FROM jobs
SELECT 'it''s', E'a\tb', 'a\b', chr(65), ascii('a')
SELECT sum(split_part(trim(E'\n' FROM output), '=', 2)::int) FROM attempts WHERE output LIKE 'rows=%'
SELECT CASE state WHEN 'failed' THEN 'F' WHEN 'succeeded' THEN 'S' END, count(*) FROM runs GROUP BY 1

-- JSON
SELECT launch, params::json ->> 'region' FROM runs
SELECT params::jsonb ->> 'region' AS region, count(*) FROM runs GROUP BY 1
SELECT launch FROM runs WHERE params::jsonb ->> 'region' = 'us'
SELECT launch FROM runs WHERE (params::json ->> 'limit')::int > 20
SELECT launch FROM runs WHERE params::jsonb ? 'limit'
SELECT launch FROM runs WHERE params::jsonb @> '{"region": "us"}'
SELECT launch FROM runs WHERE params::jsonb -> 'region' = '"us"'
SELECT launch FROM runs WHERE params::jsonb = '{"limit":"25",   "region":"us"}'
SELECT launch, params::jsonb, params::json -> 'region' FROM runs
SELECT '{"a": {"b": [1, 2.50, null]}}'::json -> 'a' -> 'b' ->> 1, '[1, 2, 3]'::jsonb ->> -1
SELECT '{"a": {"b": [1, "x", null]}}'::jsonb #>> '{a,b,1}', '{"a": null}'::json ->> 'a', '{"a": null}'::json -> 'a'
SELECT json_extract_path_text(params::json, 'region') FROM runs

-- Views
SELECT minute, launches, triggered FROM launch_rate ORDER BY minute
SELECT sum(triggered) / nullif(sum(launches), 0), max(launches), avg(launches) FROM launch_rate
SELECT date_trunc('hour', minute), sum(launches) FROM launch_rate GROUP BY 1
SELECT minute, launches - lag(launches, 1, 0) OVER (ORDER BY minute) FROM launch_rate
SELECT pool, max(pool_peak), max(pool_peak) * 1.0 / max(pool_slots) FROM pool_load GROUP BY pool
SELECT job, sum(in_use) * 60 AS slot_seconds FROM pool_load GROUP BY job
SELECT minute, launches::float / nullif(baseline, 0), round(fixed_share::numeric, 2) FROM spikes

-- Reports
SELECT job, max(finished_at) FILTER (WHERE state = 'succeeded') AS last_success FROM runs GROUP BY job
SELECT job FROM runs GROUP BY job HAVING now() - max(scheduled_at) > INTERVAL '30 days'
SELECT job, count(*) FILTER (WHERE is_retry) * 1.0 / count(*) FILTER (WHERE NOT is_retry) FROM attempts GROUP BY job
SELECT worker, count(*), sum(finished_at - started_at) FROM attempts GROUP BY worker
SELECT pool, avg(started_at - ready_at), max(extract(epoch FROM started_at - ready_at)) FROM attempts GROUP BY pool
SELECT wait_reason, count(*), round(count(*) * 100.0 / sum(count(*)) OVER (), 2) FROM attempts GROUP BY 1
SELECT task, sum(items_succeeded) * 100 / nullif(sum(items), 0) FROM tasks GROUP BY task
SELECT cause, percentile_disc(0.99) WITHIN GROUP (ORDER BY published_at - launched_at) FROM launches GROUP BY cause
SELECT r.launch FROM runs r JOIN jobs j USING (job) WHERE extract(epoch FROM r.finished_at - r.scheduled_at) > j.deadline_seconds
SELECT job, stddev(extract(epoch FROM finished_at - started_at)) / avg(extract(epoch FROM finished_at - started_at)) FROM runs GROUP BY job
SELECT launch, extract(epoch FROM finished_at - started_at) * cpu_seconds FROM attempts
SELECT CASE WHEN scheduled_at - interval_start < INTERVAL '1 day' THEN 'short' ELSE 'long' END, count(*) FROM runs GROUP BY 1
SELECT launch, count(*) AS tries, bool_or(state = 'succeeded') FROM runs GROUP BY launch HAVING count(*) > 1
SELECT item, count(*) FILTER (WHERE state = 'failed') FROM attempts WHERE item IS NOT NULL GROUP BY item ORDER BY 2 DESC, 1
SELECT job, count(DISTINCT scheduled_at::date), count(*) / count(DISTINCT scheduled_at::date) FROM runs GROUP BY job
SELECT job, avg(n), max(n) FROM (SELECT job, date, count(*) AS n FROM runs GROUP BY 1, 2) t GROUP BY job
SELECT exit_code, left(output_tail, 20), count(*) FROM attempts WHERE state = 'failed' GROUP BY 1, 2
SELECT j.team, count(DISTINCT j.job), count(a.launch), coalesce(sum(a.slots), 0) FROM jobs j LEFT JOIN attempts a USING (job) GROUP BY 1
SELECT job, min(scheduled_at)::date || ' to ' || max(scheduled_at)::date FROM runs GROUP BY job
SELECT job, sum(exit_code) / 2 > 10, sum(exit_code) % 4, sum(exit_code)::int FROM attempts GROUP BY job
SELECT job, sum(attempt) * INTERVAL '1 minute', sqrt(sum(attempt)), ln(count(*)) FROM attempts GROUP BY job
SELECT job, repeat('#', (20 * count(*) / max(count(*)) OVER ())::int) FROM runs GROUP BY job
SELECT job, round(avg(exit_code) * avg(attempt) * 100, 3), avg(exit_code) / avg(attempt) FROM attempts GROUP BY job
SELECT launch, task, started_at - min(started_at) OVER (PARTITION BY launch, try) FROM tasks
SELECT team, count(*) FILTER (WHERE paused), count(*) FILTER (WHERE tasks = 0) FROM jobs GROUP BY team
SELECT date, sum(CASE WHEN team = 'ops' THEN 1 END) AS ops, sum(CASE WHEN team = 'sales' THEN 1 END) AS sales FROM runs GROUP BY date ORDER BY date
SELECT job, 1 - count(*) FILTER (WHERE state = 'failed')::float8 / count(*) >= 0.95 AS meets_target FROM runs GROUP BY job
SELECT extract(isodow FROM scheduled_at) < 6 AS is_weekday, avg(try) FROM runs GROUP BY 1
SELECT job, max(scheduled_at - previous) FROM (SELECT job, scheduled_at, lag(scheduled_at) OVER (PARTITION BY job ORDER BY scheduled_at) AS previous FROM runs) t GROUP BY job

-- NULL, precedence and common types
SELECT count(*) FROM attempts WHERE (item, exit_code) <> ('eu', 0)
SELECT count(*) FROM attempts WHERE (item, exit_code) >= ('eu', 1)
SELECT count(*) FROM attempts WHERE (item, exit_code) NOT IN (('eu', 0), ('us', 1))
SELECT count(*) FROM attempts WHERE item NOT IN (SELECT item FROM attempts WHERE exit_code > 0) OR attempt > 1
SELECT count(*) FROM attempts WHERE pool IS DISTINCT FROM 'db' AND exit_code = 0
SELECT count(*) FROM attempts WHERE attempt > 1 AND NOT is_retry IS DISTINCT FROM true AND work_done OR exit_code = 1
SELECT coalesce(deferred_at, '2026-01-01'), coalesce(cpu_seconds / 1e15, 0.5) * 1e15 FROM attempts
SELECT CASE WHEN exit_code = 0 THEN cpu_seconds / 1e15 ELSE 0.5 END * 1e15 FROM attempts
SELECT regexp_replace(output_tail, '.*', 'x'), output_tail ~ '\ydisk\y' FROM attempts
SELECT floor(avg(attempt)) || ' attempts', ceil(0.5)::text, ceil(-0.5), floor(-0.5) FROM attempts
SELECT day FROM generate_series(DATE '2026-01-30', DATE '2026-02-03', INTERVAL '1 day') AS day
SELECT * FROM generate_series(1, 3)
SELECT generate_series(1, 3)
SELECT coalesce(r.state, t.state), count(*) FROM runs r FULL JOIN tasks t USING (state) GROUP BY 1
SELECT state FROM (SELECT 'failed' AS state) r RIGHT JOIN tasks USING (state)

-- Integer types, precision, arrays and regular expressions
SELECT percentile_cont(1.0 / 3) WITHIN GROUP (ORDER BY n * 0.123456789), percentile_cont(0.95) WITHIN GROUP (ORDER BY n DESC) FROM generate_series(1, 8) AS n
SELECT sum(n) / count(*), sum(n + 1) / 4, sum(1) / 4, sum(coalesce(nullif(n, 2), 0)) / 7 FROM generate_series(1, 6) AS n
SELECT sum(scheduled_at::date - DATE '2026-01-01') / 7, sum(length(job) * 2) / 7 FROM runs
SELECT round(count(*)) / 7, round(count(*), 2) / 7, trunc(1.99)::text, trunc(1.987, 1)::text, -2 ^ 2, 3 - 2 ^ 2 FROM runs
SELECT * FROM runs JOIN launches USING (launch, job)
SELECT * FROM (SELECT 1 AS a, 2 AS b) x LEFT JOIN (SELECT 3 AS c, 2 AS b) y USING (b) JOIN (SELECT 4 AS d, 2 AS b) z USING (b)
SELECT (string_to_array(job, '.'))[-1], (string_to_array(job, '.'))[2], (ARRAY[1, 2, 3])[-1:2], array_length(string_to_array('', ','), 1) FROM jobs
SELECT regexp_match(job, '(x)?([a-z]+)\.'), regexp_match(job, 'S', 'i'), substring(job FROM '(x)?s') FROM jobs
SELECT regexp_replace(job, '([aeiou])', '<\1\&$1\\>', 'g'), regexp_replace(job, 'x*', '-', 'g'), regexp_replace(job, 'daily|weekly', '') FROM jobs
SELECT upper('straße'), lower('ΟΔΟΣ'), upper(item), to_hex(255), e'a\nb' ~ ('a' || '.b') FROM attempts
SELECT '[1.0, {"a": 2}]'::jsonb = '[1, {"a": 2.00}]'::jsonb, '[1, 2]'::jsonb <> '[2, 1]'::jsonb
SELECT job, output_tail LIKE '%95!% full%' ESCAPE '!', 'a\b' LIKE 'a\_' ESCAPE '' FROM attempts
SELECT j.job, (SELECT launch FROM runs r WHERE r.job = j.job ORDER BY launch DESC LIMIT 1) FROM jobs j
SELECT j.job, (SELECT reason AS cause FROM runs r WHERE r.job = j.job ORDER BY cause DESC LIMIT 1) FROM jobs j
SELECT launch, (SELECT schedule FROM jobs j WHERE j.job = r.job AND j.team = 'sales') FROM runs r
SELECT launch FROM runs r WHERE (SELECT tasks FROM jobs j WHERE j.job = r.job) > 1
SELECT count(DISTINCT scheduled_at), count(DISTINCT scheduled_at::date), sum(exit_code), sum(exit_code::float8) FROM attempts
SELECT job, array_remove(array_agg(DISTINCT reason ORDER BY reason), NULL), (array_agg(launch ORDER BY launch))[-1], (array_agg(launch ORDER BY launch))[1] FROM runs GROUP BY job
SELECT item = ANY ('{eu,"us"}'), item = ANY ('{eu,NULL}'), item <> ALL ('{eu,NULL}'), item <> ALL ('{}'), '{1, 2}'::int[] FROM attempts
SELECT item ~ '^[[:alpha:]]+$', item ~ '\mZ', substring(launch FROM '@(.*?)T') FROM attempts
SELECT x FROM unnest(ARRAY[1, 2]) x
SELECT sum(CASE WHEN exit_code > 0 THEN 1 ELSE 0.0 END) / count(*), sum(CASE WHEN exit_code > 0 THEN exit_code ELSE 0.5 END), 3 / CASE WHEN false THEN 0.5 ELSE 1.005 END FROM attempts
SELECT CASE WHEN exit_code = 0 THEN 0 ELSE 1 / exit_code END, CASE finished_at - finished_at + INTERVAL '24 hours' WHEN INTERVAL '1 day' THEN 'equal' END FROM attempts
SELECT 3 / x FROM (SELECT 0.5 AS x UNION ALL SELECT 1.005) AS numbers
SELECT n % 2, round(corr(n + 1700000000, n * n)::numeric, 5), corr(n, 1), 1e3::text, 1e3 / 7 FROM generate_series(1, 9) AS n GROUP BY 1
SELECT * FROM generate_series(TIMESTAMPTZ '2026-01-15', '2026-05-31', '1 month')
SELECT 1000000000000000 / 8.0, ntile(2) OVER (ORDER BY job), cardinality(ARRAY[1]) FROM jobs
SELECT avg(INTERVAL '20 hours' * (n % 2)) FROM generate_series(1, 1000000) AS n
SELECT job FROM jobs WHERE job >= 'ops' COLLATE "C"
SELECT current_setting('TimeZone'), current_setting('statement_timeout')
SELECT column_name, data_type, udt_name, ordinal_position, numeric_precision FROM information_schema.columns WHERE table_name = 'attempts'

-- Errors in PostgreSQL, which must not become answers
SELECT (SELECT job FROM jobs)
SELECT 1 / exit_code FROM attempts
SELECT cpu_seconds / exit_code FROM attempts
SELECT 1.0 / exit_code FROM attempts
SELECT peak_memory_bytes * 9223372036854775807 FROM attempts
SELECT sqrt(-1)
SELECT ln(0)
SELECT job::int FROM jobs
SELECT count(*) FROM runs WHERE scheduled_at > '2026-13-45'
SELECT job::json FROM jobs
SELECT 100000 * 100000
SELECT job FROM jobs UNION SELECT count(*) FROM runs
SELECT CASE WHEN exit_code = 0 THEN job ELSE exit_code END FROM attempts
SELECT (SELECT launch FROM runs r WHERE r.job = j.job) FROM jobs j
