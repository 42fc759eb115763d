"""Every design under every scenario: resumable, and safe to share."""
