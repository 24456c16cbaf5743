version: v2
modules:
  - path: sdk/proto
breaking:
  use: [FILE]
lint:
  use: [STANDARD]
  # Zero values are the safe answers, and messages are named for what they are.
  except: [ENUM_ZERO_VALUE_SUFFIX, RPC_REQUEST_STANDARD_NAME, RPC_RESPONSE_STANDARD_NAME, SERVICE_SUFFIX]
