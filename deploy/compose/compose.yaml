# A trial on one machine: Orthanc with OHIF, routing eye images to amdnode. Only this machine can reach it.
#   ORTHANC_PASSWORD=... docker compose -f deploy/compose/compose.yaml up --build
# Then open http://localhost:8042 as "clinic", upload a study, and open it in OHIF from there.
services:
  orthanc:
    image: orthancteam/orthanc:25.2.0
    ports: ["127.0.0.1:8042:8042", "127.0.0.1:4242:4242"]
    environment:
      DICOM_WEB_PLUGIN_ENABLED: "true"
      OHIF_PLUGIN_ENABLED: "true"
      ORTHANC_JSON: |
        {
          "DicomAet": "PACS",
          "RegisteredUsers": { "clinic": "${ORTHANC_PASSWORD:?choose a password}" },
          "DicomModalities": { "amdnode": ["AMDNODE", "amdnode", 11112] },
          "LuaScripts": ["/route.lua"],
          "OHIF": { "DataSource": "dicom-web" }
        }
    volumes: ["../orthanc-route.lua:/route.lua:ro", "pacs:/var/lib/orthanc/db"]
    restart: unless-stopped
  amdnode:
    build: { context: ../.., dockerfile: deploy/Dockerfile }
    volumes: ["./amdnode.toml:/etc/amdnode/amdnode.toml:ro", "node:/var/lib/amdnode"]
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    stop_grace_period: 2m
    restart: unless-stopped
volumes: { pacs: {}, node: {} }
