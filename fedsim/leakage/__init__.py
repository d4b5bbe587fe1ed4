"""The main job: what federated training shows to a participant or a server."""
