{{ config(materialized='incremental', unique_key='day') }}
select date '{{ var("day") }}' as day, count(*) as orders from range(100)
