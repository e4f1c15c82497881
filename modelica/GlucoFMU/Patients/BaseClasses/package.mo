within GlucoFMU.Patients;
package BaseClasses "What several patients have in common"
  extends Icons.Package;
  annotation (Documentation(info="<html>
<p>Partial models from which the patients are built. A model of your own may extend them too.</p>
</html>"));
end BaseClasses;
