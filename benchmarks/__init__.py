"""The asv suite. Times are per call unless a name says otherwise."""
