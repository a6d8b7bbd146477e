SET datafusion.execution.target_partitions = 12;

CREATE EXTERNAL TABLE numbers (n BIGINT) STORED AS CSV LOCATION 'numbers.csv'
OPTIONS ('format.has_header' 'false');

SELECT n % 3 AS remainder, count(*), sum(n) FROM numbers GROUP BY remainder ORDER BY remainder;
