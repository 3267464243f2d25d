"""Linear operators that remove a nuisance function from columns before a fit."""
