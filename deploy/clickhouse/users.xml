<clickhouse>
    <include_from>/run/secrets/passwords.xml</include_from>

    <profiles>
        <grafana>
            <readonly>1</readonly>
            <max_execution_time>60</max_execution_time>
            <max_memory_usage>4294967296</max_memory_usage>
            <session_timezone>UTC</session_timezone>
            <do_not_merge_across_partitions_select_final>1</do_not_merge_across_partitions_select_final>
            <compile_expressions>0</compile_expressions>
            <compile_aggregate_expressions>0</compile_aggregate_expressions>
            <compile_sort_description>0</compile_sort_description>
            <constraints>
                <!-- With each query, Grafana's driver sets this to the time it has left, plus 5 s. -->
                <max_execution_time>
                    <min>1</min>
                    <max>120</max>
                    <changeable_in_readonly/>
                </max_execution_time>
            </constraints>
        </grafana>
    </profiles>

    <users>
        <default remove="remove"/>
        <moescope>
            <password_sha256_hex incl="moescope_sha256"/>
            <networks><ip>::/0</ip></networks>
            <profile>default</profile>
        </moescope>
        <grafana>
            <password_sha256_hex incl="grafana_sha256"/>
            <networks><ip>::/0</ip></networks>
            <profile>grafana</profile>
            <grants>
                <query>GRANT SELECT ON moescope.*</query>
            </grants>
        </grafana>
    </users>
</clickhouse>
