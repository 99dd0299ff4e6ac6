"""The machinery: studies, trials, engines, tracking, reports and the command line."""
