"""What every part of the engine needs. It imports nothing else of ours."""
