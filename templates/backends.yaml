# Custom resources that run a database. docs/configuration.md has the keys.
#
# CloudNativePG writes Ready=False with the one reason ClusterIsNotReady, so its fatal states show only
# in status.phase. Phases that it leaves by itself (a plugin or an image catalog that comes late, a full
# quota) count as in progress: Flux may uninstall a failed release, and the database with it.
- apiVersion: postgresql.cnpg.io/v1
  kind: Cluster
  serviceSuffixes: [-rw, -ro, -r]
  secretSuffixes: [-app]
  health:
    # Flux asks in this order, so inProgress has to leave out what has failed.
    inProgress: >-
      !(has(status.phase) && status.phase.matches('unrecoverable|missing architecture binary')) &&
      (!has(status.conditions) || status.conditions.all(c, c.type != 'Ready' ||
      c.status == 'Unknown' || c.status == 'False' && c.reason == 'ClusterIsNotReady'))
    failed: >-
      has(status.phase) && status.phase.matches('unrecoverable|missing architecture binary') ||
      has(status.conditions) && status.conditions.exists(c, c.type == 'Ready' &&
      c.status == 'False' && c.reason != 'ClusterIsNotReady')
    current: >-
      has(status.conditions) && status.conditions.exists(c, c.type == 'Ready' && c.status == 'True')
