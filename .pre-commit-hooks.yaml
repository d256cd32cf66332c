# A release is judged whole, and a deleted file can break it, so no hook looks at which files changed.
- id: webhook-gate-check
  name: webhook-gate check
  description: Finds webhook faults in one chart, or in one release's manifests.
  entry: webhook-gate check
  args: [.]
  language: system
  pass_filenames: false
  always_run: true

- id: webhook-gate-fleet
  name: webhook-gate fleet --check
  description: Fails if `webhook-gate fleet --fix` would change a file of this Flux repository.
  entry: webhook-gate fleet --check
  language: system
  pass_filenames: false
  always_run: true
