# Merge this into your own configuration. Paths are relative to the file.
rule_files: [alerts.yml]

scrape_configs:
  - job_name: halfhalt  # alerts.yml expects this name
    scrape_interval: 15s
    authorization:
      credentials_file: halfhalt-token  # holds the value of HALFHALT_HTTP_TOKEN
    # Name each processor, not a load balancer.
    static_configs:
      - targets: ["processor-0:8470", "processor-1:8470"]
    # On Kubernetes, in place of static_configs:
    # dns_sd_configs:
    #   - {names: [halfhalt-processors.halfhalt.svc.cluster.local], type: A, port: 8470}
