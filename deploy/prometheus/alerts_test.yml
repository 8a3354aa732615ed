# For `promtool test rules`.
rule_files: [alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="shunt"}', values: 0x30}
      - {series: shunt_current, values: 0x30}
      - {series: 'shunt_refused{interface="a"}', values: 1x30}
      - {series: 'shunt_packets_total{interface="a",fate="linux"}', values: 0+1000000x30}
      - {series: 'shunt_packets_total{interface="a",fate="forwarded"}', values: 0+1000x30}
      - {series: 'shunt_alerts_total{kind="syn-flood"}', values: _x23 1x7}
      - {series: shunt_shadow_disagreements_total, values: 1x30}
    promql_expr_test:
      - expr: count(ALERTS{alertstate="firing"})
        eval_time: 25m
        exp_samples: [{value: 6}]
  - interval: 1m
    input_series:
      - {series: 'up{job="shunt"}', values: 1x30}
      - {series: shunt_current, values: 1x24 0 1x5}
      - {series: 'shunt_packets_total{interface="a",fate="linux"}', values: 0+1000000x30}
      - {series: 'shunt_packets_total{interface="a",fate="forwarded"}', values: 0+9000000x30}
      - {series: 'shunt_packets_total{interface="b",fate="linux"}', values: 0+1000x30}
      - {series: 'shunt_alerts_total{kind="syn-flood"}', values: 1x30}
      - {series: shunt_shadow_disagreements_total, values: 0x30}
    promql_expr_test:
      - expr: count(ALERTS{alertstate="firing"})
        eval_time: 25m
        exp_samples: []
