"""The base classes of sources, processors and sinks, and their handle on the agent."""
