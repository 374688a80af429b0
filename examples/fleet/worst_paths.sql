-- The paths that lost most time to a fault, and why. Run it inside a dataset:
--   tcpdiag export *.rec --format parquet --dataset -o fleet
--   cd fleet && duckdb < worst_paths.sql
WITH transfers AS (
    SELECT *
    FROM read_parquet('transfers/*/*/*.parquet', hive_partitioning = true, union_by_name = true)
    -- Leave out chatter, but not what was stopped before it could grow.
    WHERE bytes >= 1e6 OR cause IN ('mtu-blackhole', 'connection-cut')
), once AS (
    -- Where both ends were recorded, count the sender's row: it knows more.
    SELECT *
    FROM transfers AS own
    WHERE seen_from != 'receiver' OR NOT EXISTS (
        FROM transfers AS other
        WHERE other.seen_from != 'receiver'
          AND other.sender = own.sender AND other.receiver = own.receiver
          AND other.server_port = own.server_port
          AND epoch(other.started_at) < epoch(own.started_at) + own.seconds
          AND epoch(own.started_at) < epoch(other.started_at) + other.seconds
    )
), findings AS (
    SELECT transfer_id, summary
    FROM read_parquet('findings/*/*/*.parquet', hive_partitioning = true, union_by_name = true)
    WHERE rank = 1
)
SELECT sender, receiver, cause,
       string_agg(DISTINCT host::TEXT, ', ') AS seen_by,
       count(*) AS transfers,
       round(sum(seconds)) AS slow_s,
       round(8 * sum(bytes) / nullif(sum(seconds), 0) / 1e6, 1) AS goodput_mbps,
       arg_max(summary, seconds) AS longest_case
FROM once JOIN findings USING (transfer_id)
WHERE cause NOT IN ('path-full', 'unknown') AND confidence != 'low'
  AND severity IS DISTINCT FROM 'none'  -- such as light traffic
GROUP BY sender, receiver, cause
ORDER BY sum(seconds) DESC
LIMIT 20;
