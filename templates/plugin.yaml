apiVersion: v1
name: webhook-gate
version: VERSION
type: postrenderer/v1
runtime: subprocess
runtimeConfig:
  platformCommand:
    - os: windows
      command: ${HELM_PLUGIN_DIR}/webhook-gate.exe
    - command: ${HELM_PLUGIN_DIR}/webhook-gate
