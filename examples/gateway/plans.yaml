# How many gateways share the limits that may fall back while Redis is down: see plans.go.
replicas: 3
# How long a call waits for Redis. Keep it below your clients' deadlines.
timeout: 500ms
# On a Cluster, true keeps each tenant's limits on one node, so that they are checked in one script.
# Changing it starts the tenants' counters from zero, and ends their blocks. Give all gateways the same value.
shard_by_tenant: false

# For all tenants together.
global: 1000/second and concurrent 500 lease 30s

plans:
  free:
    requests: 20/minute
    tokens: 10000/day in UTC
    calls: concurrent 2 lease 10s
  pro:
    requests: 600/minute burst 100
    tokens: 100000/minute and 50000000/month in UTC
    calls: concurrent 50 lease 10s

# In production, tenants and the hashes of their keys are in your database.
tenants:
  ada: {plan: free, key: demo-free}
  grace: {plan: pro, key: demo-pro}
