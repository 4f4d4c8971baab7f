"""What makes plain calls on a CPU fast. All of it proposes candidates, and none decides."""
