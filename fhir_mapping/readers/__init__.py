"""From a chart to a fact, by kind of resource."""
