<clickhouse>
    <!-- Without it, users.xml may not use changeable_in_readonly. -->
    <access_control_improvements>
        <settings_constraints_replace_previous>true</settings_constraints_replace_previous>
    </access_control_improvements>

    <logger>
        <level>warning</level>
        <console>true</console>
        <size>50M</size>
        <count>2</count>
    </logger>

    <!-- ClickHouse's records of itself have no TTL, and would outgrow the telemetry. -->
    <asynchronous_metric_log remove="remove"/>
    <metric_log remove="remove"/>
    <part_log remove="remove"/>
    <processors_profile_log remove="remove"/>
    <query_metric_log remove="remove"/>
    <text_log remove="remove"/>
    <trace_log remove="remove"/>
    <query_log>
        <ttl>event_date + INTERVAL 3 DAY DELETE</ttl>
    </query_log>
</clickhouse>
