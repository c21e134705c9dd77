"""Single sign-on: `provider` asks who a person is, and `people` gives them their account."""
