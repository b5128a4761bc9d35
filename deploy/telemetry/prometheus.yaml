# For `proctor serve --listen 127.0.0.1:7411`. Make the token beside this file:
#
#     proctor token --metrics > proctor.token
scrape_configs:
  - job_name: proctor
    scrape_interval: 15s
    authorization:
      credentials_file: proctor.token
    static_configs:
      - targets: ["127.0.0.1:7411"]
