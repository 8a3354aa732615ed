groups:
  - name: shunt
    rules:
      - alert: ShuntDown
        expr: up{job="shunt"} == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "The daemon does not answer, so Linux forwards everything."
      - alert: ShuntBehind
        expr: shunt_current == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "The daemon does not catch up with the configuration. Read its log."
      - alert: ShuntRefused
        expr: shunt_refused > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The hook of {{ $labels.interface }} cannot be had. Run shunt explain."
      - alert: ShuntMostlySlow
        expr: |
          sum without (fate) (rate(shunt_packets_total{fate="linux"}[5m])) > 10000
          and
          sum without (fate) (rate(shunt_packets_total{fate="linux"}[5m]))
            / sum without (fate) (rate(shunt_packets_total[5m])) > 0.5
        for: 15m
        labels: {severity: info}
        annotations:
          summary: "Most packets of {{ $labels.interface }} go to Linux. Run shunt explain."
      - alert: ShuntMonitorAlert
        # A kind's counter appears with its first alert.
        expr: |
          increase(shunt_alerts_total[5m]) > 0
          or (shunt_alerts_total unless shunt_alerts_total offset 5m)
        labels: {severity: warning}
        annotations:
          summary: "The monitor has raised {{ $labels.kind }}. shunt top names the target."
      - alert: ShuntDisagrees
        expr: shunt_shadow_disagreements_total > 0
        labels: {severity: warning}
        annotations:
          summary: "Linux has treated a packet otherwise than shunt would. Run shunt status."
