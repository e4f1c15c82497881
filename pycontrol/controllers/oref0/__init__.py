"""The OpenAPS reference algorithm, run under Node."""
