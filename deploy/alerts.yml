# Example Prometheus alerts, for a scrape job named amdnode.
groups:
  - name: amdnode
    rules:
      - alert: AmdnodeDown
        expr: up{job="amdnode"} == 0 or amdnode_healthy == 0
        for: 5m
        annotations: { summary: "amdnode is down or unhealthy. /healthz and the journal say why." }
      - alert: AmdnodeUrgentCaseUnseen
        expr: amdnode_oldest_unacknowledged_urgent_seconds > 4 * 3600
        annotations: { summary: "No one has acknowledged an urgent case for four hours." }
      - alert: AmdnodeBacklog
        expr: amdnode_oldest_waiting_seconds > 1800
        annotations: { summary: "A study has waited half an hour for analysis." }
      - alert: AmdnodeUndelivered
        expr: amdnode_oldest_undelivered_seconds > 1800
        annotations: { summary: "A result has waited half an hour for a destination." }
      - alert: AmdnodeNeedsRetry
        expr: amdnode_studies_set_aside > 0 or amdnode_deliveries{state="refused"} > 0
        annotations: { summary: "A study was set aside, or a result refused. See amdnode status." }
      - alert: AmdnodeDiskLow
        expr: amdnode_disk_free_bytes < 10e9
        for: 15m
        annotations: { summary: "Less than 10 GB are free for the data folder." }
      - alert: AmdnodeDeviceOftenUngraded
        expr: |
          sum by (device) (increase(amdnode_images_total{outcome="abstained"}[1d]))
            / sum by (device) (increase(amdnode_images_total{outcome!="declined"}[1d])) > 0.5
          and sum by (device) (increase(amdnode_images_total{outcome!="declined"}[1d])) >= 20
        annotations: { summary: "Over half of the images from {{ $labels.device }} were abstained on. Check the device." }
      - alert: AmdnodeCameraDirty
        expr: amdnode_camera_dirt_spots > 0
        annotations: { summary: "The same spots recur in photographs from {{ $labels.device }}. Clean the camera." }
